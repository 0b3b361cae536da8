"""No quote swallows a row, and no line end cuts one."""

import tracemalloc

import pytest

from samples import read
from textray import TextrayError
from textray.corpus import chunks, files, planning
from textray.jobs import Reading

LABELS = ("good", "bad")


def rows_of(texts):
    return [([text], LABELS[i % 2]) for i, text in enumerate(texts)]


def joined(texts, delimiter, label_first=True):
    """Write a table as a program does that knows nothing of quotes."""
    rows = [("label", "text"), *((LABELS[i % 2], text) for i, text in enumerate(texts))]
    return "".join(delimiter.join(row if label_first else row[::-1]) + "\n" for row in rows)


def plain(count):
    return [f"the text of row {i} here" for i in range(count)]


@pytest.mark.parametrize("delimiter", "\t,;|")
@pytest.mark.parametrize("label_first", [True, False])
@pytest.mark.parametrize("opens, closes", [(2, 7), (4, 5), (250, 290), (3, 299)])
def test_two_stray_quotes_do_not_join_the_rows_between(file, delimiter, label_first, opens, closes):
    texts = plain(12 if closes < 12 else 300)
    texts[opens] = '"so it begins'
    texts[closes] = 'a screen of 15"'
    assert read(file(joined(texts, delimiter, label_first))) == rows_of(texts)


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize("row", [0, 5, 250])
def test_one_stray_quote_is_text_wherever_it_stands(file, delimiter, row):
    texts = plain(300)
    texts[row] = '"so it begins'
    assert read(file(joined(texts, delimiter))) == rows_of(texts)


def test_a_text_whose_lines_have_a_comma_each_stays_whole(file):
    texts = [*plain(9), "Hello\nworld, again\nand, again"]
    written = [*texts[:-1], f'"{texts[-1]}"']
    assert read(file(joined(written, ","))) == rows_of(texts)


@pytest.mark.parametrize(
    ("written", "text"),
    [
        (r'"a \"b\", c \\ d"', r'a "b", c \ d'),
        ('"a \\"b\\"\nand c"', 'a "b"\nand c'),
        ("'it''s a, b'", "it's a, b"),
        (r"a\, b", "a, b"),
        ('"he said "no" to a, b"', 'he said "no" to a, b'),
        (' "a, b" ', "a, b"),
        ("a\rb", "a\nb"),
    ],
)
@pytest.mark.parametrize("row", [1, 250])
def test_other_programs_quoting_is_read_wherever_it_first_shows(file, written, text, row):
    texts = plain(300)
    content = joined([*texts[:row], written, *texts[row + 1 :]], ",")
    assert read(file(content)) == rows_of([*texts[:row], text, *texts[row + 1 :]])


def test_a_file_that_is_cut_off_inside_quotes_ends_in_a_reject(file):
    assert read(file('label,text\nx,"a, b"\ny,"c, d')) == [
        (["a, b"], "x"),
        "a quote that is not closed",
    ]


def test_a_record_of_several_lines_and_too_many_fields_is_one_reject(file):
    assert read(file('text,label\na,x\n"b\nc, d",x,more\ne,y\nf,x\n')) == [
        (["a"], "x"),
        "the wrong number of fields",
        (["e"], "y"),
        (["f"], "x"),
    ]


def test_lines_may_end_in_two_carriage_returns(file):
    assert read(file(joined(plain(4), ",").replace("\n", "\r\r\n"))) == rows_of(plain(4))


def test_a_stray_quote_in_a_huge_file_holds_no_more_than_one_records_limit(file, monkeypatch):

    monkeypatch.setattr(files, "MAX_RECORD", 2**19)
    path = file('text,label\na,x\n"open,x\n' + f"{'b' * 997},y\n" * 40_000)
    [source] = planning.plan([str(path)], Reading())
    tracemalloc.start()
    rows = sum(len(chunk) for chunk in chunks.read(source))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows == 40_002
    assert peak < path.stat().st_size / 5


def test_a_quoted_text_of_many_lines_has_the_limit_of_any_record(file, monkeypatch):
    monkeypatch.setattr(files, "MAX_RECORD", 2**19)
    path = file('text,label\na,x\n"' + "one more line\n" * 100_000 + '",y\n')
    with pytest.raises(TextrayError, match="limit for one record"):
        read(path)
