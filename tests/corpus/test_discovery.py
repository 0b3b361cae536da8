import bz2
from pathlib import Path

import pytest

from samples import read, snap_block
from textray import TextrayError, console
from textray.corpus import chunks, planning
from textray.corpus.columns import SourceColumns
from textray.corpus.splits import SplitFinder
from textray.jobs import Reading

TABLE = "text,label\na,x\n"


def plan(*data):
    return planning.plan(list(map(str, data)), Reading())


def held_out(folder):
    return SplitFinder(Reading()).for_training([str(folder)]).test


def test_folders_and_globs_take_each_data_file_once(file, tmp_path):
    for name in ("b.csv", "sub/a [1].csv", ".hidden.csv", "_temporary/c.csv", "notes.md"):
        file(TABLE, name)
    file("", "empty.csv")
    found = plan(tmp_path, tmp_path / "*.csv", tmp_path / "sub/a [1].csv")
    assert [Path(source.name).name for source in found] == ["b.csv", "a [1].csv"]


@pytest.mark.parametrize("pattern", ["", "*"])
def test_formats_may_be_mixed(file, tmp_path, pattern):
    file(bz2.compress(TABLE.encode()), "a.csv.bz2")
    file('{"text": "b", "label": "y"}', "b.jsonl")
    file("__label__z c", "c.txt")
    file(snap_block("d"), "d.txt")
    file("__label__ marks a class.", "README.txt")
    file("Ask about the licence.", "notes.txt")
    with console.stderr.capture() as said:
        assert read(tmp_path / pattern) == [(["a"], "x"), (["b"], "y"), (["c"], "z"), (["d"], "5")]
    assert "Passing over the plain text" in said.get()


def test_no_part_of_a_folder_vanishes(file, tmp_path):
    file(TABLE)
    file("", "more.xls")
    with pytest.raises(TextrayError, match=r"more\.xls is in a format"):
        read(tmp_path)


def test_a_missing_file_gets_a_suggestion(file, tmp_path):
    file(TABLE, "reviews.csv")
    with pytest.raises(TextrayError, match=r"No such file.*Did you mean 'reviews\.csv'"):
        read(tmp_path / "review.csv")


def test_a_folder_per_class_has_a_text_in_each_file(file, tmp_path):
    file("About this corpus", "about.txt")
    file("two\r\nlines", "ham/1.txt")
    file("From: me", "spam/old/20394")
    file("", "spam/.DS_Store")
    [chunk] = chunks.read(*plan(tmp_path))
    assert chunk.records.select(["source", "row", "fields", "label"]).to_pydict() == {
        "source": [str(tmp_path / "ham/1.txt"), str(tmp_path / "spam/old/20394")],
        "row": [0, 0],
        "fields": [["two\nlines"], ["From: me"]],
        "label": ["ham", "spam"],
    }


def test_train_and_test_folders_are_no_classes(file, tmp_path):
    for name in ("train/pos/1.txt", "train/neg/1.txt", "test/pos/1.txt"):
        file(name, name)
    assert [label for _, label in read(tmp_path)] == ["pos", "neg", "pos"]
    assert [source.name for source in held_out(tmp_path)] == [str(tmp_path / "test")]


def test_a_folder_to_score_is_read_as_the_training_data_was(file, tmp_path):
    file("one\ntwo", "a.txt")
    assert read(tmp_path, SourceColumns(), labelled=False) == [(["one"], None), (["two"], None)]
    assert read(tmp_path, SourceColumns(documents=True), labelled=False) == [(["one\ntwo"], None)]


@pytest.mark.parametrize(
    ("train", "test"),
    [("train.csv", "test.csv"), ("train-0.csv", "Test_1.csv"), ("food.train", "food.test")],
)
def test_a_test_file_is_known_by_its_name(file, tmp_path, train, test):
    for name in (train, test, "testimonials.csv"):
        file(TABLE, name)
    assert [Path(source.name).name for source in held_out(tmp_path)] == [test]
