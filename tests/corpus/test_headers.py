"""A header is told from a record by the rows below it, and no first row is lost."""

import pytest

from samples import read, write_workbook
from textray import TextrayError
from textray.corpus import chunks, planning
from textray.jobs import Reading

TEXTS = [f"The lamp in room {i} works well enough" for i in range(40)]
ROWS = [(text, ("good", "bad")[i % 2]) for i, text in enumerate(TEXTS)]
RECORDS = [([text], label) for text, label in ROWS]


def lines(form, rows=ROWS):
    return "".join(form.format(text=t, label=c, i=i) + "\n" for i, (t, c) in enumerate(rows))


@pytest.mark.parametrize(
    "header",
    [
        "What did you think of the lamp that you bought?,mood",
        "Please describe your stay with us,Overall Mood",
        "v2,v1",
        "0,1",
        "text,good",
    ],
)
def test_any_header_is_no_record(file, header):
    assert read(file(f"{header}\n" + lines("{text},{label}"))) == RECORDS


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.csv", "{text},{label}"),
        ("a.csv", '"{label}","{i}","Mon Apr 06 22:19:45 PDT 2009","NO_QUERY","u{i}","{text}"'),
        ("a.tsv", "{i}\t{label}\t{text}"),
        ("a", "{label}\t{text}"),
        ("a.txt", "{text};{label}"),
        ("a.txt", "{text}@{label}"),
        ("a.txt", "{label} {text}"),
    ],
)
def test_a_table_with_no_header_keeps_its_first_row(file, name, form):
    assert read(file(lines(form), name)) == RECORDS


def test_a_sheet_with_no_header_keeps_its_first_row(tmp_path):
    assert read(write_workbook(tmp_path / "a.xlsx", Sheet=ROWS)) == RECORDS


def test_a_text_that_reads_like_a_name_is_no_header(file):
    rows = [*ROWS[:5], ("Review", "good"), *ROWS[5:]]
    assert read(file(lines("{text},{label}", rows))) == [([text], label) for text, label in rows]


def test_a_sorted_label_is_told_from_a_constant(file):
    rows = [(f"the text of row {i}", "bad" if i < 5000 else "good") for i in range(5010)]
    path = file(lines("en,{label},{text}", rows))
    assert read(path) == [([text], label) for text, label in rows]


def test_the_first_words_of_sentences_are_no_labels(file):
    path = file(
        "".join(f"{start} lamp {i} works\n" for i in range(30) for start in ("The", "My")), "a"
    )
    with pytest.raises(TextrayError, match="plain text with no labels"):
        read(path)


def test_a_model_reads_a_like_table_by_the_numbers_that_it_was_trained_on(file):
    path = file(lines("{text},shop {label},{label},Another long remark on {i}"))
    [source] = planning.plan([str(path)], Reading(text=("4",), label="3"))
    assert read(path, like=source.origin)[0] == (["Another long remark on 0"], "good")
    other = file(lines("{label},{text},{i},en"), "other.csv")
    assert read(other, like=source.origin) == RECORDS


@pytest.mark.parametrize(("classes", "first"), [(["good", "bad"], ""), (["x", "y"], "good ")])
def test_in_scoring_a_first_word_is_a_label_only_if_it_is_the_models(file, classes, first):
    path = file(lines("{label} {text}"), "a.txt")
    [source] = planning.plan([str(path)], Reading(), labelled=False, classes=classes)
    assert next(chunks.read(source)).records["fields"][0].as_py() == [first + TEXTS[0]]


def test_one_column_of_texts_needs_no_header(file):
    assert read(file(lines('"{text}"')), labelled=False) == [([text], None) for text in TEXTS]
