"""Any id and any timestamp come out of `score` as they went in, through every format."""

import csv
import datetime
import json
import re

import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import textray
from samples import write_workbook

TEXT = "a fine lamp"
SYNTAX = [" ", "007", '"', "'", ",", "\t", "\r", "\n", "\r\n", "\\", "1.10", "NA", "null", "é"]
IDS = st.lists(st.text(max_size=5) | st.sampled_from(SYNTAX), max_size=4).map("".join)
NUMBERS = st.from_regex(
    r"-?(0|[1-9][0-9]{0,25})(\.[0-9]{1,15})?([eE][-+]?[0-9]{1,3})?", fullmatch=True
)
TIMES = st.datetimes()
FIRST, LAST = datetime.datetime.min, datetime.datetime.max
quickly = settings(max_examples=12)


def kept(model, path):
    out = path.parent / "out"
    textray.score(model, path, out, keep="at")
    return pq.read_table(out, columns=["id", "at"])


def as_rows(table):
    return list(zip(table["id"].to_pylist(), table["at"].to_pylist(), strict=True))


def write_delimited(path, rows, delimiter):
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream, delimiter=delimiter)
        writer.writerows([("id", "text", "at"), *((id_, TEXT, at) for id_, at in rows)])


def write_json(path, written_rows):
    items = [f'{{"id": {id_}, "text": "{TEXT}", "at": {at}}}' for id_, at in written_rows]
    path.write_text(f"[{', '.join(items)}]" if path.suffix == ".json" else "\n".join(items))


def write_sheet(path, rows):
    def spelt(text):  # as Excel spells what XML cannot hold
        return re.sub("[\0-\x1f=#_\ufffe\uffff]", lambda found: f"_x{ord(found[0]):04X}_", text)

    write_workbook(path, Sheet=[("id", "text", "at"), *((spelt(i), TEXT, at) for i, at in rows)])


AS_TEXT = {
    "a.csv": lambda path, rows: write_delimited(path, rows, ","),
    "a.tsv": lambda path, rows: write_delimited(path, rows, "\t"),
    "a.jsonl": lambda path, rows: write_json(path, [map(json.dumps, row) for row in rows]),
    "a.json": lambda path, rows: write_json(path, [map(json.dumps, row) for row in rows]),
    "a.xlsx": write_sheet,
}
TYPED = {
    "a.parquet": pq.write_table,
    "spark.parquet": lambda table, path: pq.write_table(
        table, path, use_deprecated_int96_timestamps=True, store_schema=False
    ),
    "a.arrow": pyarrow.feather.write_feather,
    "a.orc": pyarrow.orc.write_table,
}


@pytest.mark.parametrize("name", AS_TEXT)
@quickly
@given(st.lists(st.tuples(IDS, TIMES.map(str)), min_size=1, max_size=25))
@example([(" 007", str(LAST)), ("a\r\nb", str(FIRST))])
def test_text_is_kept_as_it_is(model, tmp_path_factory, name, rows):
    path = tmp_path_factory.mktemp("kept") / name
    AS_TEXT[name](path, rows)
    assert as_rows(kept(model, path)) == rows


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@quickly
@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=25))
@example([("1.10", "20240101.123456789012")])
def test_a_json_number_is_kept_as_it_was_written(model, tmp_path_factory, name, rows):
    path = tmp_path_factory.mktemp("kept") / name
    write_json(path, rows)
    assert as_rows(kept(model, path)) == rows


@pytest.mark.parametrize("name", TYPED)
@quickly
@given(st.data())
def test_a_typed_value_is_kept_with_its_type(model, tmp_path_factory, name, data):
    kinds = [IDS, st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.binary()]
    times = TIMES | st.sampled_from([FIRST, LAST])
    if name == "a.orc":  # whose other timestamps are refused
        times = st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2262, 1, 1))
    row = st.tuples(data.draw(st.sampled_from(kinds)), times)
    rows = data.draw(st.lists(row, min_size=1, max_size=25))
    ids, moments = zip(*rows, strict=True)
    table = pa.table({"id": ids, "text": [TEXT] * len(rows), "at": moments})
    path = tmp_path_factory.mktemp("kept") / name
    TYPED[name](table, path)
    found = kept(model, path)
    assert as_rows(found) == rows
    assert found["id"].type == table["id"].type
