"""Parquet, ORC and Arrow: class names, struct fields, timestamps, and the size of a block."""

import json
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

import textray
from lake import plan, scored, table, texts
from samples import saved_model
from textray import TextrayError
from textray.corpus.files import MAX_RECORD

ENDS_OF_TIME = [datetime(9999, 12, 31, 23, 59, 59, 999999), datetime(1, 1, 1)]


def write_arrow(content, path):
    with pa.ipc.new_stream(path, content.schema) as writer:
        writer.write_table(content)


WRITERS = {".parquet": pq.write_table, ".arrow": write_arrow, ".orc": orc.write_table}


def written(folder, content, suffix=".parquet", **options):
    path = folder / f"a{suffix}"
    WRITERS[suffix](content, str(path), **options)
    [source] = plan(path, scoring=True)
    return source.table


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_hugging_faces_class_names_are_known(tmp_path, suffix):
    classes = {"names": ["bad", "good"], "_type": "ClassLabel"}
    features = {
        "text": {"dtype": "string", "_type": "Value"},
        "label": classes,
        "tags": {"feature": classes, "_type": "List"},
        "old": [classes],
        "data": {"mood": classes},
    }
    content = table("a", label=[1], tags=[[0]], old=[[1]], data=[{"mood": 0}])
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    found = written(tmp_path, content.replace_schema_metadata(metadata), suffix)
    named = {name: found.numbered_classes(name) for name in found.names}
    wanted = dict.fromkeys(["label", "tags", "old", "data.mood"], ("bad", "good"))
    assert named == wanted | {"text": (), "data": ()}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_structs_fields_are_columns_beside_it(tmp_path, suffix):
    data = [{"body": "one", "by": {"id": 1}}, None]
    found = written(tmp_path, table("a", "b", data=data), suffix)
    assert found.names == ("text", "label", "data", "data.body", "data.by", "data.by.id")
    assert found.type("data.by.id") == pa.int64()
    assert next(found.blocks(["data.by.id"]))[0].to_pylist() == [1, None]
    [block] = found.blocks(["data.body", "data"])
    assert (block[0].to_pylist(), block[1].to_pylist()) == (["one", None], data)


def test_a_column_with_a_dot_in_its_name_comes_before_a_field(tmp_path):
    found = written(tmp_path, table("a", **{"data": [{"id": 1}], "data.id": [2]}))
    assert found.names.count("data.id") == 1
    assert next(found.blocks(["data.id"]))[0].to_pylist() == [2]


@pytest.mark.slow
@pytest.mark.parametrize("store_schema", [False, True])
def test_sparks_timestamps_come_out_unchanged(tmp_path, store_schema):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    found = written(tmp_path, table("a", "b", until=ENDS_OF_TIME), **options)
    out = tmp_path / "out"
    textray.score(saved_model(tmp_path / "model"), found.file.path, out=out, keep="until")
    assert [row["until"] for row in scored(out)] == ENDS_OF_TIME
    assert pq.read_schema(next(out.glob("*.parquet"))).field("until").type == pa.timestamp("us")


def test_an_orc_timestamp_that_arrow_cannot_hold_is_refused_and_not_changed(tmp_path):
    with pytest.raises(TextrayError, match="out of range"):
        found = written(tmp_path, table("a", "b", until=ENDS_OF_TIME), ".orc")
        next(found.blocks(["until"]))


@pytest.mark.parametrize("longest", [10, 600_000])
def test_ordinary_rows_come_in_blocks_of_512_across_row_groups(tmp_path, longest):
    content = table("x" * longest, *map(str, range(1299)))
    found = written(tmp_path, content, row_group_size=700)
    assert [len(block) for block in found.blocks(["text"])] == [512, 512, 276]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["distinct", "repeated", "dictionary"])
def test_long_texts_are_read_a_few_at_a_time(tmp_path, kind):
    text = "x" * 10**6
    if kind == "distinct":
        found = written(
            tmp_path,
            table(*(f"{i}{text}" for i in range(400))),
            use_dictionary=False,
            write_batch_size=1,
        )
    else:
        column = pa.DictionaryArray.from_arrays([0] * 400, [text])
        found = written(tmp_path, pa.table({"text": column}), store_schema=kind == "dictionary")
    before = pa.total_allocated_bytes()
    rows = 0
    for block in found.blocks(["text"]):
        rows += len(block)
        assert block.nbytes <= MAX_RECORD
        assert pa.total_allocated_bytes() - before < 150 * 10**6
    assert rows == 400


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_text_over_the_record_limit_is_refused(tmp_path, suffix):
    WRITERS[suffix](table("a", "x" * (MAX_RECORD + 1)), str(tmp_path / f"a{suffix}"))
    with pytest.raises(TextrayError, match="the limit for one record"):
        texts(tmp_path)
