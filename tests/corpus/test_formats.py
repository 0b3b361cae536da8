import datetime
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from samples import read, reviews, write_csv, write_workbook
from textray import TextrayError
from textray.corpus import chunks, files, planning
from textray.jobs import Reading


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


def test_json_types_may_drift_between_files(file, tmp_path):
    file('{"text": "007", "label": 5}', "a.jsonl")
    file('[{"Text": 7, "Label": " 5.0"}, 3]', "b.json")
    assert read(tmp_path) == [(["007"], "5"), (["7"], "5"), "no valid JSON object"]


def test_parquet_labels_of_any_type_are_text(tmp_path):
    table = {"text": pa.array(["a", "b"]).dictionary_encode(), "label": [5.0, float("nan")]}
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == [(["a"], "5"), "no label"]


def test_fasttext_marks_a_label_anywhere_in_the_line(file):
    lines = ["__label__a first", "", "last __label__b", "__label__a __label__b both", "neither"]
    path = file("\n".join(lines), "cooking.train")
    assert read(path) == [(["first"], "a"), (["last"], "b"), "several labels", "no label"]
    texts = [fields for fields, _ in read(path, labelled=False)]
    assert texts == [["first"], ["last"], ["both"], ["neither"]]


def test_plain_lines_keep_their_numbers_and_have_no_label(file):
    path = file('text\nWell, "yes\n\n007\n\n', "lines.txt")
    found = read(path, labelled=False)
    assert found == [(["text"], None), (['Well, "yes'], None), "no text", (["007"], None)]
    with pytest.raises(TextrayError, match="plain text with no labels"):
        read(path)


def test_a_sheet_reads_like_its_csv(tmp_path):
    rows = [
        ["Our reviews"],
        [],
        [None, " Text ", "LABEL"],
        [None, "two\nlines", 5, None, "a note aside"],
        [],
        [None, "007", 5.0],
        [None, 7, " 5 "],
        [None, "NA"],
    ]
    path = write_workbook(tmp_path / "a.xlsx", Reviews=rows)
    assert read(path) == [(["two\nlines"], "5"), (["007"], "5"), (["7"], "5"), "no label"]


def test_every_sheet_of_texts_is_read_and_named(tmp_path):
    path = write_workbook(
        tmp_path / "a.xlsx",
        About=[["made", datetime.date(2020, 1, 1)], ["rows", 2]],
        May=[["text", "label"], ["a", "x"]],
        June=[["label", "text"], ["y", "b"]],
    )
    assert read(path) == [(["a"], "x"), (["b"], "y")]
    assert [s.name for s in planning.plan([str(path)], Reading())] == [
        f"{path}/May",
        f"{path}/June",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.parquet", "text,label\n", "damaged"),
        ("a.xlsx", "text,label\n", "damaged"),
        ("a.json", '[{"text": "a", "label": "x"}, {"text": "b"', "record 1 .* is cut off"),
        ("a.json", '[{"text": "a", "label": "x"}', "array is cut off"),
        ("a.json", '{\n"text": "a",\n"label": "x"\n}', "neither JSON lines"),
        ("a.json", '{"text": {"0": "a"}, "label": {"0": "x"}}', 'orient="records"'),
        ("a.json", '{"version": 1, "data": [{"text": "a", "label": "x"}]}', "neither JSON lines"),
        ("a.jsonl", '{"text": "é", "label": "x"}'.encode("cp1252"), "not utf-8.*--encoding"),
        ("a.txt", "__label__x é".encode("utf-16"), "not utf-8.*--encoding"),
        ("a.csv", "", "is empty"),
        ("a.docx", bytes(range(32)), "in a format that textray does not read"),
    ],
)
def test_a_broken_file_gets_its_cause(file, name, content, message):
    with pytest.raises(TextrayError, match=f"{name}.*{message}"):
        read(file(content, name))


def test_chunks_number_every_record_and_grow(tmp_path):
    [source] = planning.plan([str(write_csv(tmp_path / "a.csv", reviews(13_000)))], Reading())
    found = list(chunks.read(source))
    assert [len(chunk.records) for chunk in found] == [1024] * 8 + [2048, 2048, 712]
    assert [chunk.number for chunk in found] == list(range(11))
    assert [row for c in found for row in c.records["row"].to_pylist()] == list(range(13_000))


@pytest.mark.parametrize("depth", [300, 950, 5000, 200_000])  # the last stops the decoder
def test_deeply_nested_json_costs_no_more_than_its_own_record(file, depth):
    deep = f'{{"text": {"[" * depth}{"]" * depth}, "label": {"[" * depth}{"]" * depth}}}'
    lines = [json.dumps({"text": "a", "label": "x"}), deep, json.dumps({"text": "b", "label": "y"})]
    first, reject, last = read(file("\n".join(lines), "a.jsonl"))
    assert (first, last) == ((["a"], "x"), (["b"], "y"))
    assert isinstance(reject, str)


def test_a_json_field_may_be_nested_and_may_start_late(file):
    rows = [{"text": "a", "label": "x"}] * 1500 + [{"text": "b", "meta": {"by": {"hand": "y"}}}]
    for name, content in (
        ("a.jsonl", "\n".join(map(json.dumps, rows))),
        ("a.json", json.dumps(rows)),
    ):
        assert read(file(content, name), label="meta.by.hand")[-2:] == ["no label", (["b"], "y")]


def test_a_workbooks_cell_has_the_limit_of_any_record(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_RECORD", 1000)
    path = write_workbook(tmp_path / "a.xlsx", Sheet=[["text", "label"], ["a" * 1001, "x"]])
    with pytest.raises(TextrayError, match="limit for one record"):
        read(path)
