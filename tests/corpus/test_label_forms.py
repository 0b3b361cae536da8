"""A list or an object is never the name of a class."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from samples import read, write_csv
from textray.corpus.columns import SourceColumns

SEVERAL, NONE = "several labels", "no label"


def choices(*names, cancelled=False):
    return {"id": 1, "was_cancelled": cancelled, "result": [{"value": {"choices": list(names)}}]}


def labels_of(path, **options):
    return [record if isinstance(record, str) else record[1] for record in read(path, **options)]


NESTED = {
    "lists": ([["a"], ["b"], [], ["a", "b"], ["a", "a"]], ["a", "b", NONE, SEVERAL, "a"]),
    "numbers": ([[3], [0, 1], [7]], ["3", SEVERAL, "7"]),
    "one-hot": ([[0, 1], [1, 0], [0, 0], [1, 1]], ["1", "0", NONE, SEVERAL]),
    "cats": (
        [{"a": 1.0, "b": 0.0}, {"a": 0.1, "b": 0.9}, {"a": 0.0, "b": 0.0}, {"a": 1.0, "b": 1.0}],
        ["a", "b", NONE, SEVERAL],
    ),
    "Label Studio": (
        [
            [choices("a")],
            [choices("b"), choices("a", cancelled=True)],
            [choices("a"), choices("b")],
        ],
        ["a", "b", SEVERAL],
    ),
    "comments": ([[{"value": {"choices": ["a"]}}, {"value": {"text": ["unsure"]}}]], ["a"]),
    "doccano": ([[{"label": 4, "user": 1}], [{"label": 5, "user": 1}], []], ["4", "5", NONE]),
    "other objects": ([{"start": "a"}], ["an object that names no label"]),
}


@pytest.mark.parametrize("form", NESTED)
def test_a_nested_label_is_unwrapped_alike_in_json_parquet_and_csv(tmp_path, file, form):
    values, expected = NESTED[form]
    rows = [{"text": f"text {i}", "label": value} for i, value in enumerate(values)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert labels_of(tmp_path / "a.parquet") == expected
    assert labels_of(file("\n".join(map(json.dumps, rows)), "a.jsonl")) == expected
    as_pandas_saves = [[row["text"], str(row["label"])] for row in rows]
    assert labels_of(write_csv(tmp_path / "a.csv", as_pandas_saves, ["text", "label"])) == expected


@pytest.mark.parametrize(
    ("cells", "several"),
    [
        (["4", "27", "4,27"], ["4,27"]),
        (["a", "b", "a|b", "b | c", "c|a"], ["a|b", "b | c", "c|a"]),
        (["['a' 'b']"], ["['a' 'b']"]),
        (["Food", "Food, Drink & Tobacco", "Cars"], []),
        (["Shop", "Shop|Phones", "Shop|Books"], []),
        (["3", "4", "5", "3,5", "4,5"], []),
        (["[deleted]", "{other}"], []),
    ],
)
def test_joined_labels_are_told_from_names_with_a_comma_or_a_bar(tmp_path, cells, several):
    path = write_csv(tmp_path / "a.csv", [["a text", cell] for cell in cells], ["text", "label"])
    assert labels_of(path) == [SEVERAL if cell in several else cell for cell in cells]


def test_joined_labels_are_noticed_long_after_the_first_rows(tmp_path):
    rows = [["a text", "ab"[i % 2]] for i in range(3000)] + [["a text", "a|b"]]
    assert labels_of(write_csv(tmp_path / "a.csv", rows, ["text", "label"]))[-1] == SEVERAL


def test_a_model_that_learnt_class_names_reads_their_numbers(file):
    like = SourceColumns(("text",), "label", numbered_classes=("bad", "good"))
    path = file("text,label\na,1\nb,0\nc,-1\nd,good\n")
    assert labels_of(path, like=like) == ["good", "bad", NONE, "good"]
