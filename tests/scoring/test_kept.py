"""A kept value comes out as it went in, and the folder stays one dataset."""

import itertools
import shutil
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import textray
from samples import reviews, write_csv
from scored import contents, make_version_2, put, score
from textray import TextrayError
from textray.corpus import formats

BIG = 2**53 + 1
NOON = datetime(2024, 1, 1, 12)
END = datetime(9999, 12, 31)
INSTANT = NOON.replace(tzinfo=UTC)


def arrive(root, name, **columns):
    rows = len(next(iter(columns.values()), [0]))
    (root / "in").mkdir(exist_ok=True)
    pq.write_table(pa.table({"text": ["fine"] * rows, **columns}), root / f"in/{name}.parquet")


def column(root, name="id"):
    """Read a column as users do, from parts that must all have one schema."""
    out = root / "in/out"
    assert len({pq.read_schema(part) for part in out.glob("*.parquet")}) == 1
    table = pq.read_table(out)
    assert len(pd.read_parquet(out, dtype_backend="pyarrow")) == len(table)
    return table[name].to_pylist()


# Two files' values that one type holds as they are.
SAME_KIND = {
    "integers": (pa.array([1], pa.int8()), pa.array([BIG])),
    "unsigned": (pa.array([1]), pa.array([2**64 - 1], pa.uint64())),
    "floats": (pa.array([0.5], pa.float32()), pa.array([0.1])),
    "decimals": (pa.array([Decimal("1.10")]), pa.array([Decimal("20240101.123456789012")])),
    "units": (pa.array([NOON], pa.timestamp("ms")), pa.array([1], pa.timestamp("ns"))),
    "far dates": (pa.array([NOON], pa.timestamp("ns")), pa.array([END], pa.timestamp("us"))),
    "zones": (
        pa.array([INSTANT], pa.timestamp("ms", "Asia/Tokyo")),
        pa.array([INSTANT.replace(microsecond=1)], pa.timestamp("us", "UTC")),
    ),
    "bytes": (pa.array([b"\xff\x00"], pa.binary(2)), pa.array([b"\xfe"], pa.large_binary())),
    "lists": (pa.array([[1]], pa.list_(pa.int8())), pa.array([[BIG, None]])),
    "empty lists": (pa.array([[]]), pa.array([["a"]])),
    "categories": (pa.array([" 007"]).dictionary_encode(), pa.array(["x"], pa.large_string())),
    "nulls": (pa.nulls(1), pa.array([BIG])),
    "null floats": (pa.nulls(1, pa.float64()), pa.array([BIG])),
    "null text": (pa.nulls(1, pa.string()), pa.array([NOON])),
    "nulls later": (pa.array([BIG]), pa.nulls(1, pa.string())),
}


@pytest.mark.parametrize("nights", [1, 2])
@pytest.mark.parametrize("case", SAME_KIND)
def test_values_of_one_kind_come_out_as_they_went_in(model, tmp_path, case, nights):
    first, second = SAME_KIND[case]
    arrive(tmp_path, "a", id=first)
    if nights == 2:
        score(model, tmp_path)
    arrive(tmp_path, "b", id=second)
    assert score(model, tmp_path).new_rows == 3 - nights
    assert column(tmp_path) == first.to_pylist() + second.to_pylist()


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([BIG], [12345678901.0, 2.0**70, 0.1], [str(BIG), "12345678901", str(2**70), "0.1"]),
        ([Decimal("0.0000000010")], ["x"], ["0.0000000010", "x"]),
        ([NOON], [INSTANT], ["2024-01-01 12:00:00.000000", "2024-01-01 12:00:00.000000Z"]),
        ([b"\xff"], [7], [b"\xff", b"7"]),
        ([[BIG]], [[0.5]], [f"[{BIG}]", "[0.5]"]),
        ([{"a": "é"}], [True], ['{"a": "é"}', "true"]),
        ([{"a": 1}], [{"b": "x"}], [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
    ],
    ids=["int and float", "decimal", "no zone", "bytes", "lists", "struct", "structs"],
)
def test_values_of_different_kinds_are_written_out_in_full(
    model, tmp_path, first, second, expected
):
    arrive(tmp_path, "a", id=first)
    arrive(tmp_path, "b", id=second)
    score(model, tmp_path)
    assert column(tmp_path) == expected


def test_a_later_number_joins_only_if_the_folders_type_holds_it(model, tmp_path):
    arrive(tmp_path, "a", id=[BIG])
    score(model, tmp_path)
    arrive(tmp_path, "b", id=[12345678901.0, None])  # as pandas writes integers with gaps
    score(model, tmp_path)
    arrive(tmp_path, "c", id=[0.5])
    with pytest.raises(TextrayError, match=r"(?s)c\.parquet has 'id' as double.*--overwrite"):
        score(model, tmp_path)
    assert column(tmp_path) == [BIG, 12345678901, None]
    assert (tmp_path / "in/out/_SUCCESS").exists()
    score(model, tmp_path, overwrite=True)
    assert column(tmp_path) == [str(BIG), "12345678901", None, "0.5"]


def test_an_id_that_first_comes_in_a_later_night_is_kept_whenever_that_is_killed(
    model, tmp_path, crash
):
    arrive(tmp_path, "a", day=pa.array([1], pa.int8()))
    arrive(tmp_path, "b", day=pa.array([2], pa.int8()))
    score(model, tmp_path, keep="day")
    out, first_night = tmp_path / "in/out", tmp_path / "first"
    shutil.copytree(out, first_night)
    arrive(tmp_path, "c", id=["007"], day=[300])
    for step in itertools.count():
        shutil.rmtree(out)
        shutil.copytree(first_night, out)
        has_crashed = crash(step, lambda: score(model, tmp_path, keep="day"))
        assert score(model, tmp_path, keep="day").new_rows <= 1
        assert (column(tmp_path), column(tmp_path, "day")) == ([None, None, "007"], [1, 2, 300])
        if not has_crashed:
            break
    assert step > 6


def test_columns_that_start_late_in_a_file_are_kept(model, tmp_path, file):
    file('{"text": ""}\n' * 1000 + '{"text": "fine", "id": "x", "day": "y"}\n', "in/a.jsonl")
    score(model, tmp_path, keep="day", max_errors=1)
    assert (column(tmp_path)[-2:], column(tmp_path, "day")[-2:]) == ([None, "x"], [None, "y"])


def test_two_columns_with_like_names_are_both_kept(model, tmp_path):
    arrive(tmp_path, "a", user_id=[1], userid=[2])
    score(model, tmp_path, keep=["user_id", "userid"])
    assert (column(tmp_path, "user_id"), column(tmp_path, "userid")) == ([1], [2])


@pytest.fixture
def hive(monkeypatch):
    """Give each table the columns of its `key=value` folders."""
    probe = formats.probe

    def partitioned(file, *arguments, **options):
        partition = dict(name.split("=") for name in file.path.parts if "=" in name)
        return [replace(table, partition=partition) for table in probe(file, *arguments, **options)]

    monkeypatch.setattr(formats, "probe", partitioned)


@pytest.mark.usefixtures("hive")
def test_partition_columns_are_kept_unasked_and_collide_with_none_of_ours(model, tmp_path):
    first, second = tmp_path / "in/label=007/source=web/a.csv", tmp_path / "in/row=x/error=y/b.csv"
    for path in first, second:
        put(path, 1)
        score(model, tmp_path)
    names = ["source", "row", "error", "label", "input_source", "input_row", "input_error"]
    assert list(zip(*(column(tmp_path, name) for name in names), strict=True)) == [
        (str(first), 0, None, "007", "web", None, None),
        (str(second), 0, None, None, None, "x", "y"),
    ]


@pytest.mark.usefixtures("hive")
def test_an_older_folder_goes_on_without_partition_columns(model, tmp_path, monkeypatch):
    monkeypatch.chdir(
        shutil.copytree(Path(__file__).parents[1] / "stored/v2/scored", tmp_path / "s")
    )
    before = contents(Path("out"))
    for day in 1, 2:
        put(Path(f"in/day={day}/c.csv"), 1)
        assert (
            textray.score(Path(__file__).parents[1] / "stored/v1/vdcnn", "in", "out").new_rows == 1
        )
    assert before.items() < contents(Path("out")).items()
    assert len({pq.read_schema(part) for part in Path("out").glob("*.parquet")}) == 1


def test_an_older_folders_renamed_columns_go_on(model, tmp_path):
    arrive(tmp_path, "a", Source=["x"], ID=[1])
    score(model, tmp_path, keep="source")
    make_version_2(tmp_path / "in/out")
    arrive(tmp_path, "b", source=["y"], id=[2])
    score(model, tmp_path, keep="source")
    assert (column(tmp_path, "input_Source"), column(tmp_path, "ID")) == (["x", "y"], [1, 2])
    assert pq.read_table(tmp_path / "in/out").num_columns == 8


def test_every_split_of_a_prepared_corpus_is_scored_under_its_own_source_and_row(model, tmp_path):
    rows = {str(tmp_path / "train.csv"): reviews(50), str(tmp_path / "test.csv"): reviews(7, 1)}
    train, test = (write_csv(Path(name), content) for name, content in rows.items())
    corpus = textray.prepare(train, tmp_path / "corpus", test=test)
    textray.score(model, tmp_path / "corpus", tmp_path / "out", keep="label")
    scores = pd.read_parquet(tmp_path / "out")
    assert scores["split"].value_counts().to_dict() == corpus.splits
    assert sorted(zip(scores["source"], scores["row"], scores["label"], strict=True)) == sorted(
        (name, row, label) for name in rows for row, (_, label) in enumerate(rows[name])
    )
    assert set(scores["source"][scores["split"] == "test"]) == {str(test)}
    assert textray.score(model, tmp_path / "corpus", tmp_path / "out", keep="label").new_rows == 0
