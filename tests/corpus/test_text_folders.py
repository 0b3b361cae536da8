"""Folders with a file for each text, as they are downloaded, and folders of files of lines."""

import json
from pathlib import Path

import pytest

import textray
from lake import as_tar, plan, put, records, scored, texts, texts_and_said
from samples import saved_model
from textray import TextrayError, console

MESSAGE = "From: ann@example.org\nSubject: Hi\nLines: 12\n\n" + "> a\tquote\n" * 12


def splits(*data):
    """Each table's name, and the labels of its texts."""
    names = [Path(source.name).name for source in plan(*data)]
    return names, [record["label"] for record in records(*data)]


@pytest.mark.parametrize("wrapper", ["", "news/", "news-dev/2020/"])
def test_split_folders_are_no_classes(tmp_path, wrapper):
    folders = ["20news-test/autos", "20news-train/autos", "20news-train/space"]
    put(tmp_path, {f"{wrapper}{folder}/101": MESSAGE for folder in folders})
    assert splits(tmp_path) == (["20news-test", "20news-train"], ["autos", "autos", "space"])


@pytest.mark.parametrize(
    ("files", "names", "labels"),
    [
        ("w/neg/1.txt w/pos/1.txt w/README", ["data"], "neg pos"),
        ("ham/1.9f3a spam/old/2.eml", ["data"], "ham spam"),
        ("dev/1.txt test/1.txt", ["data"], "dev test"),
        ("development/a/1 development/b/1 sales/a/1", ["data"], "development development sales"),
        ("train/train/a/1 train/train/b/1 val/val/a/1 val/val/b/1", ["train", "val"], "a b a b"),
        ("extra/a/1 test/a/1 train/a/1 train/b/1", ["test", "train", "extra"], "a a b a"),
        ("test/1 train/a/1 train/b/1", ["train"], "a b"),
        ("a/test/1 a/train/1 b/train/1", ["test", "train", "train"], "a a b"),
        ("day=1/label=a%20b/1 day=2/label=c/1", ["data", "data"], "a_b c"),
    ],
)
def test_the_classes_are_found(tmp_path, files, names, labels):
    data = put(tmp_path / "data", dict.fromkeys(files.split(), "good\tas it goes"))
    assert splits(data) == (names, [label.replace("_", " ") for label in labels.split()])


def test_splits_with_no_classes_are_refused(tmp_path):
    with pytest.raises(TextrayError, match="no labels"):
        plan(put(tmp_path, {"train/1.txt": "one", "test/1.txt": "two"}))


def acl_imdb(count=1):
    files = {"README": "Read me.", "imdb.vocab": "a\nb\n", "imdbEr.txt": "0.1\n0.2\n"}
    for split in "train", "test":
        files |= {
            f"{split}/urls_pos.txt": "http://a\nhttp://b\n",
            f"{split}/labeledBow.feat": "9 0:1",
        }
        for label in ["neg", "pos", "unsup"] if split == "train" else ["neg", "pos"]:
            files |= {f"{split}/{label}/{i}_1.txt": f"{label} {split} {i}" for i in range(count)}
    return {f"aclImdb/{name}": content for name, content in files.items()}


def test_acl_imdb_is_read_and_says_what_it_left_out(tmp_path):
    put(tmp_path, acl_imdb())
    found, said = texts_and_said(tmp_path)
    assert found == ["neg test 0", "pos test 0", "neg train 0", "pos train 0"]
    for count in "not data (3)", "beside the class folders (4)", "in no class (1)":
        assert count in said
    assert texts(tmp_path / "aclImdb/train") == found[2:]
    assert texts(tmp_path, scoring=True) == [*found, "unsup train 0"]
    assert texts(tmp_path / "aclImdb/test", scoring=True) == found[:2]


@pytest.mark.slow
def test_acl_imdb_trains_from_its_archive(tmp_path):
    put(tmp_path, {"aclImdb_v1.tar.gz": as_tar(acl_imdb(30))})
    result = textray.train(tmp_path / "aclImdb_v1.tar.gz", model="bayes", name="acl")
    assert result.test.rows == 60
    assert textray.load("acl").labels == ["neg", "pos"]


@pytest.mark.parametrize("content", ["__label__x a\n", "text\tlabel\na\tx\n"])
def test_tables_in_subfolders_are_no_documents(tmp_path, content):
    put(tmp_path, {"2020/a.txt": content, "2020/README": "Hi", "2021/a.txt": content})
    assert [record["label"] for record in records(tmp_path)] == ["x", "x"]


def test_one_odd_file_does_not_decide_for_its_folder(tmp_path):
    put(tmp_path, {"a/1.txt": "__label__x is a mark", "a/2.txt": "two", "b/3.txt": "three"})
    assert [record["label"] for record in records(tmp_path)] == ["a", "a", "b"]


def test_a_text_that_is_named_twice_is_read_once(tmp_path):
    put(tmp_path, {"a/1.txt": "one", "b/2.txt": "two"})
    assert texts(tmp_path, tmp_path / "a", scoring=True, documents=True) == ["one", "two"]


def test_text_files_in_subfolders_are_scored_as_the_model_was_trained(tmp_path):
    put(tmp_path, {"day1/a.txt": "one\ntwo\n", "day2/a.txt": "three\n", "b.txt": "four\n"})
    assert texts(tmp_path, scoring=True) == ["four", "one", "two", "three"]
    assert texts(tmp_path, scoring=True, documents=True) == ["four", "one\ntwo", "three"]


@pytest.mark.parametrize(
    ("name", "content"), [("a/1", MESSAGE), ("1", MESSAGE), ("1.eml", "a\nb"), ("a/1.md", "a\nb")]
)
def test_messages_and_pages_are_one_text_to_any_model(tmp_path, name, content):
    assert texts(put(tmp_path, {name: content}), scoring=True) == [content.strip()]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.txt", ["From: me, with love", "two", "three"]),
        ("a.txt", ["Subject: one", "Subject: two"]),
        ("day1/a.txt", ["Subject: one", "Subject: two"]),
    ],
)
def test_lines_that_only_start_like_a_message_are_scored_one_by_one(tmp_path, name, lines):
    assert texts(put(tmp_path, {name: "\n".join(lines)}), scoring=True) == lines


def test_files_of_paragraphs_are_refused_with_advice_that_works(tmp_path):
    put(tmp_path, {"a/1.txt": "One.\n\nTwo.\n"})
    with pytest.raises(TextrayError, match=r"could be one text, or each line.*/\*\*'.* \.text"):
        plan(tmp_path, scoring=True)
    assert texts(tmp_path / "**", scoring=True) == ["One.", "", "Two."]
    (tmp_path / "a/1.txt").rename(tmp_path / "a/1.text")
    assert texts(tmp_path, scoring=True) == ["One.\n\nTwo."]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved_model(tmp_path_factory.mktemp("model"))


@pytest.mark.slow
def test_a_model_of_tables_scores_lines_and_is_evaluated_on_class_folders(model, tmp_path):
    data = put(tmp_path / "data", {"bad/1.txt": "one\ntwo\n", "good/1.txt": "three\nfour\nfive\n"})
    assert textray.evaluate(model, data).rows == 2
    assert textray.score(model, data, out=tmp_path / "out").rows == 5
    assert [row["row"] for row in scored(tmp_path / "out")] == [0, 1, 0, 1, 2]


@pytest.mark.slow
def test_scores_that_were_begun_file_by_file_start_again_line_by_line(model, tmp_path):
    data = put(tmp_path / "data", {"a/1.txt": "one", "a/2.txt": "two"})
    out = tmp_path / "out"
    textray.score(model, data, out=out)
    manifest = json.loads((out / "_SUCCESS").read_text())
    manifest["inputs"][str(data)]["state"] = "open"
    (out / "_STARTED").write_text(json.dumps(manifest))
    put(data, {"b/3.txt": "three\nfour"})
    with console.stderr.capture() as said:
        textray.score(model, data, out=out)
    assert "scored again from its start" in said.get()
    rows = [(Path(row["source"]).name, row["row"]) for row in scored(out)]
    assert rows == [("1.txt", 0), ("2.txt", 0), ("3.txt", 0), ("3.txt", 1)]
