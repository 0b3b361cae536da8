"""Hive's partitions are columns, Delta is read through its log, and other lakes are refused."""

import importlib.util
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import textray
from lake import as_csv, as_parquet, as_zip, plan, put, scored, table, texts, texts_and_said
from samples import reviews
from textray import TextrayError


def test_a_file_has_the_same_partition_however_it_is_named(tmp_path, monkeypatch):
    folder = "lake/day=2024-01-01 10%3A00/_shop=a%2Fb/land=__HIVE_DEFAULT_PARTITION__/batch"
    put(tmp_path, {f"{folder}/a.csv": as_csv("a"), f"{folder}.zip": as_zip({"b.csv": as_csv("b")})})
    wanted = {"day": "2024-01-01 10:00", "_shop": "a/b", "land": None}
    monkeypatch.chdir(tmp_path / folder)
    for data in tmp_path, tmp_path / folder, tmp_path / "**/*.csv", "a.csv", "../batch.zip":
        assert {tuple(s.table.partition.items()) for s in plan(data)} == {tuple(wanted.items())}


@pytest.fixture
def delta(tmp_path):
    """A table in which `b` was deleted and `c` became `d`."""
    folder = tmp_path / "delta"
    rows = table("a", "b", "c", "e", day=["1 %", "1 %", "2", "3"])
    write_deltalake(folder, rows, partition_by=["day"])
    DeltaTable(folder).delete("text = 'b' or text = 'e'")
    DeltaTable(folder).update({"text": "'d'"}, predicate="text = 'c'")
    return folder


def test_no_way_to_name_a_delta_table_reads_its_dead_files(delta, tmp_path):
    (tmp_path / "link").symlink_to(delta / "day=2")
    found, said = texts_and_said(delta)
    assert found == ["a", "d"]
    assert "not live in a Delta table (3)" in said
    assert [source.table.partition for source in plan(delta)] == [{"day": "1 %"}, {"day": "2"}]
    for data in tmp_path, delta / "*", delta / "**/*.parquet":
        assert texts(data) == found
    assert texts(*sorted(delta.iterdir())) == texts(*sorted(delta.glob("*/*.parquet"))) == found
    assert texts(delta / "day=2") == texts(tmp_path / "link") == ["d"]
    with pytest.raises(TextrayError, match="not live in a Delta table"):
        plan(*delta.glob("day=3/*"))


def files_of(folder):
    found = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def test_a_delta_table_in_an_archive_is_read_through_its_log(delta, tmp_path):
    put(tmp_path, {"delta.zip": as_zip(files_of(delta))})
    assert texts(tmp_path / "delta.zip") == ["a", "d"]


@pytest.mark.slow
def test_a_delta_table_in_a_bucket_is_read_through_its_log(delta, bucket):
    DeltaTable(delta).create_checkpoint()
    write_deltalake(delta, table("f", day=["4"]), mode="append")
    put(bucket / "lake/t", files_of(delta))
    for data in "", "lake/t", "lake/t/*/*.parquet":
        assert texts(bucket / data) == ["a", "d", "f"]
    assert texts(bucket / "lake/t/day=2") == ["d"]


def test_a_column_that_was_added_later_is_null_in_earlier_files(delta):
    more = table("f", day=["4"], id=[7], data=[{"note": "n"}])
    write_deltalake(delta, more, mode="append", schema_mode="merge")
    blocks = [next(source.table.blocks(["id", "data.note"])) for source in plan(delta)]
    values = pa.concat_batches(blocks).to_pydict()
    assert (values["id"], values["data.note"]) == ([None, None, 7], [None, None, "n"])


def test_a_live_file_that_is_lost_is_named(delta):
    for path in (delta / "day=2").iterdir():
        path.unlink()
    with pytest.raises(TextrayError, match=r"day=2/part.* is missing"):
        plan(delta)


def commit(folder, *actions):
    version = DeltaTable(folder).version() + 1
    (folder / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def protocol(feature):
    features = {"readerFeatures": [feature], "writerFeatures": [feature]}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}


def added(path, **more):
    known = {"partitionValues": {"day": "2"}, "size": 1, "modificationTime": 1, "dataChange": True}
    return {"add": {"path": path, **known, **more}}


def test_deletion_vectors_are_refused_once_there_is_one(delta):
    commit(delta, protocol("deletionVectors"))
    assert texts(delta) == ["a", "d"]
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1}
    vector |= {"sizeInBytes": 36, "cardinality": 2}
    commit(delta, added("day=2/b.parquet", deletionVector=vector))
    with pytest.raises(TextrayError, match="uses deletion vectors"):
        plan(delta)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (protocol("somethingNew"), "somethingNew"),
        (added("file:///another/a.parquet"), "shallow clone"),
        ({"add": "broken"}, "cannot be read"),
    ],
)
def test_a_log_that_cannot_be_honoured_is_refused_by_name(delta, action, message):
    commit(delta, action)
    with pytest.raises(TextrayError, match=message):
        plan(delta)


def test_column_mapping_is_refused(tmp_path):
    write_deltalake(tmp_path, table("a"), configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(TextrayError, match="uses column mapping"):
        plan(tmp_path)


def test_the_missing_extra_is_named(delta, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(TextrayError, match=r"Delta table .* needs the delta extra"):
        plan(delta)


@pytest.mark.parametrize("data", ["", "t", "t/data", "t/data/*.parquet", "t/data/a.parquet"])
@pytest.mark.parametrize(
    ("kind", "mark"),
    [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_other_lakes_are_refused_by_name(tmp_path, data, kind, mark):
    put(tmp_path / "t", {"data/a.parquet": as_parquet(table("a")), mark: "{}"})
    with pytest.raises(TextrayError, match=f"/t is an? {kind} table"):
        plan(tmp_path / data)


@pytest.mark.slow
def test_a_delta_table_trains_and_scores_on_exactly_its_live_rows(tmp_path):
    folder = tmp_path / "delta"
    written, labels = zip(*reviews(120), strict=True)
    write_deltalake(folder, table(*written, label=labels, id=range(120)))
    DeltaTable(folder).delete("id < 30")
    DeltaTable(folder).update({"label": "'fine'"}, predicate="label = 'good'")
    live = {
        (text, "fine" if label == "good" else label)
        for text, label in list(zip(written, labels, strict=True))[30:]
    }

    textray.prepare(folder, out=tmp_path / "prepared")
    shards = pq.read_table(sorted((tmp_path / "prepared").glob("*-0*.parquet"))).to_pylist()
    assert sorted((row["fields"][0], row["label"]) for row in shards) == sorted(live)
    textray.train(folder, model="bayes", name="lake")
    assert textray.load("lake").labels == ["bad", "fine", "so-so & ok"]
    textray.score("lake", folder, out=tmp_path / "scores")
    assert sorted(row["id"] for row in scored(tmp_path / "scores")) == list(range(30, 120))
