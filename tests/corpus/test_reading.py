import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import fields, read, reviews, write_csv
from textray import TextrayError
from textray.corpus import chunks, files, sources
from textray.corpus.origin import Origin
from textray.settings import Reading

CLEAN = 'text,label\n"Good, ""really"" good",5\n"two\nlines é",1\nNA,5\n007,1\n'
RECORDS = [(['Good, "really" good'], "5"), (["two\nlines é"], "1"), (["NA"], "5"), (["007"], "1")]


def rewritten(delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows(csv.reader(io.StringIO(CLEAN)))
    return out.getvalue()


@pytest.fixture
def file(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "semicolons": rewritten(";"),
    "tabs": rewritten("\t"),
    "sep line": "sep=;\n" + rewritten(";"),
    "title": "Reviews\n\n" + CLEAN,
    "padded title": "Reviews,\nExported,2024\n,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("NA,5\n", "\n,\nNA,5\n  \n") + ",\n\n",
    "header case": CLEAN.replace("text,label", " Text , LABEL "),
    "label spellings": CLEAN.replace("NA,5", "NA, 5.0 "),
    "trailing commas": CLEAN.replace("label\n", "label,\n").replace("5\n", "5,\n"),
    "exponent": CLEAN.replace("NA,5", "NA,5.00E+00"),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "two files joined": CLEAN.replace("NA,5", "\ufefftext,label\nNA,5"),
    "decomposed": CLEAN.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_csv_as_people_save_it_reads_like_the_clean_one(file, form):
    assert read(file(SAVED_AS[form])) == RECORDS


def test_another_encoding_is_refused_until_it_is_named(file):
    for encoding in ("cp1252", "utf-16"):
        path = file(CLEAN.encode(encoding))
        with pytest.raises(TextrayError, match=r"data\.csv is not utf-8 text.*--encoding"):
            read(path)
        assert read(path, encoding=encoding) == RECORDS


@pytest.mark.parametrize(
    "name", ["a.csv", "a.csv.gz", "a.jsonl", "a.json.gz", "a.parquet", "a.parquet.gz"]
)
@given(texts=st.lists(st.text(max_size=30), min_size=1, max_size=8))
def test_any_text_comes_back_from_any_format(tmp_path_factory, name, texts):
    path = tmp_path_factory.mktemp("round-trip") / name
    rows = [{"label": "x", "text": text} for text in texts]
    if ".csv" in name:
        write_csv(path, [("x", text) for text in texts], header=("label", "text"))
    elif ".json" in name:
        path.write_text("\n".join(json.dumps(row, ensure_ascii=False) for row in rows), "utf-8")
    else:
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=3)
    if name.endswith(".gz"):
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert read(path) == [(f, "x") if f else "no text" for f in fields(texts).to_pylist()]


def test_zhangs_format_has_no_header_and_one_escape(file):
    path = file('"2","Title","a\\nb \\$5 \\"\n"1","","Review"\n')
    assert read(path) == [(["Title", "a\nb \\$5 \\"], "2"), (["Review"], "1")]


@pytest.mark.parametrize("top", ["", "sep=,\n", "AG News\n\n"])
def test_zhangs_class_numbers_get_their_names(file, top):
    path = file(top + '"2.0","a"\n"1","b"\n')
    expected = [(["a"], "Sports"), (["b"], "World")]
    assert read(path, like=Origin(class_names=("World", "Sports"))) == expected
    file("World\r\nSports\r\n\r\n", "classes.txt")
    assert read(path) == expected
    with pytest.raises(TextrayError, match="Number the classes from 1"):
        read(file('"0","a"\n"1","b"\n'))


def test_a_label_is_not_taken_for_a_header(file):
    rows = ["msg,kind", "how very nice of you,praise", "but why would that be,question"]
    rows += ["and where was it made,question"]
    assert [label for _, label in read(file("\n".join(rows + rows[1:])))][:2] == [
        "praise",
        "question",
    ]


def test_a_spreadsheets_missing_value_is_no_label(file):
    assert read(file("text,label\na,#N/A\nb,NaN\nc,NA\n")) == [
        "no label",
        "no label",
        (["c"], "NA"),
    ]


def test_a_bad_record_keeps_its_place_and_gets_a_reason(file):
    assert read(file('text,label\na,x\nb,c,x\n"d" e,x\n,x\nf,\ng,y\n')) == [
        (["a"], "x"),
        "the wrong number of fields",
        "a misplaced quote",
        "no text",
        "no label",
        (["g"], "y"),
    ]


def test_json_types_may_drift(file):
    lines = [
        '{"text": 7, "label": 5.0, "extra": [1]}',
        '{"label": "5", "text": "half \\ud83d", "extra": {}}',
        "",
        '{"text": "cut',
        '{"text": null, "label": 1}',
        '{"text": "a", "label": NaN}',
    ]
    assert read(file("\n".join(lines), "data.jsonl")) == [
        (["7"], "5"),
        (["half ?"], "5"),
        "no valid JSON object",
        "no text",
        "no label",
    ]


def test_parquet_labels_of_any_type_are_text(tmp_path):
    table = {"text": pa.array(["a", "b"]).dictionary_encode(), "label": [5.0, float("nan")]}
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == [(["a"], "5"), "no label"]


def test_in_one_column_a_comma_is_text(file):
    path = file("text\nWell, yes\nNo, never\n")
    assert read(path, labelled=False) == [(["Well, yes"], None), (["No, never"], None)]


def test_tab_separated_text_need_not_escape_its_quotes(file):
    path = file('text\tlabel\n"Great" film\tx\n"so\ty\n', "data.tsv")
    assert read(path) == [(['"Great" film'], "x"), (['"so'], "y")]


def test_amazons_automatic_titles_do_not_give_the_label_away(file):
    line = '{"asin": "B1", "overall": 5.0, "summary": "%s", "reviewText": "Nice"}\n'
    path = file(line % "Five Stars" + line % "Love it", "reviews.json")
    assert read(path) == [(["Nice"], "5"), (["Love it", "Nice"], "5")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'text,label\n"open,x\nb,y\n"c",x\n', "quote that opens in line 2"),
        ("a.csv", 'text,label\na,x\n"open,x\nb,y\n', "quote that opens in line 3"),
        ("a.csv.gz", gzip.compress(CLEAN.encode() * 9999)[:-20], "damaged"),
        ("a.parquet", "text,label\n", "damaged"),
        ("a.json", '[{"text": "a", "label": "x"}]', "not JSON lines"),
        ("a.csv", "", "is empty"),
        ("a.docx", "text", "not named as a format"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_broken_file_is_never_a_shorter_corpus(file, name, content, message):
    with pytest.raises(TextrayError, match=message):
        read(file(content, name))


def test_a_record_may_be_large_but_has_a_limit(file):
    assert read(file(f"text,label\n{'a' * 2**20},x\n")) == [(["a" * 2**20], "x")]
    with pytest.raises(TextrayError, match="limit for one record"):
        read(file(f"text,label\n{'a' * files.MAX_RECORD},x\n"))


def test_folders_and_globs_take_each_data_file_once(file, tmp_path):
    for name in ("b.csv", "sub/a [1].csv", ".hidden.csv", "_temporary/c.csv", "notes.md"):
        file(CLEAN, name)
    file("", "empty.csv")
    data = [str(tmp_path), str(tmp_path / "*.csv"), str(tmp_path / "sub/a [1].csv")]
    found = [source.table.file.path.name for source in sources.plan(data, Reading())]
    assert found == ["b.csv", "a [1].csv"]


def test_no_part_of_a_folder_vanishes(file, tmp_path):
    file(gzip.compress(b"text,label\na,x\n") + gzip.compress(b"b,y\n"), "joined.csv.gz")
    assert read(tmp_path) == [(["a"], "x"), (["b"], "y")]
    file("", "more.csv.bz2")
    with pytest.raises(TextrayError, match=r"more\.csv\.bz2 is in a format"):
        read(tmp_path)


def test_a_missing_file_gets_a_suggestion(file, tmp_path):
    file(CLEAN, "reviews.csv")
    with pytest.raises(TextrayError, match=r"No such file.*Did you mean 'reviews\.csv'"):
        read(tmp_path / "review.csv")


def test_chunks_number_every_record_and_grow(tmp_path):
    [source] = sources.plan([str(write_csv(tmp_path / "a.csv", reviews(13_000)))], Reading())
    found = list(chunks.read(source))
    assert [len(chunk.records) for chunk in found] == [1024] * 8 + [2048, 2048, 712]
    assert [chunk.number for chunk in found] == list(range(11))
    assert [row for c in found for row in c.records["row"].to_pylist()] == list(range(13_000))
