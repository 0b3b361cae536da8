"""With `--overwrite`, the earlier result stays whole until the new one is."""

import errno
import itertools
import json
import os

import pytest

import textray
from samples import TINY, config, reviews, saved_model, write_csv
from scored import contents, on_disk_and_in_a_bucket, put, score
from textray import TextrayError
from textray.corpus import partition
from textray.storage import folders, paths
from textray.storage.paths import write_file


@pytest.fixture(
    params=["disk", "disk that cannot exchange", pytest.param("bucket", marks=pytest.mark.slow)]
)
def place(request, tmp_path, monkeypatch):
    """A root, and whether a result in it is swapped in one step."""

    def refuse(*_):
        raise OSError(errno.EINVAL, "as on NFS")

    if request.param == "bucket":
        return request.getfixturevalue("bucket") / "a [1]", False
    if request.param != "disk":
        monkeypatch.setattr(folders, "exchange", refuse)
    return tmp_path, request.param == "disk"


def everything(folder):
    return {name: (folder / name).read_bytes() for name in paths.names_in(folder) - {"_NEW"}}


def crash_at_each_step(crash, out, seal, job, is_one_step):
    """Yield the result of running `job` again after each crash, having checked what was left."""
    earlier, old = everything(out), contents(out)
    job()
    new = contents(out)
    assert old != new
    for step in itertools.count():
        paths.remove_folder(out)
        for name, content in earlier.items():
            write_file(out / name, content)
        if not crash(step, job):
            break
        if (out / seal).exists():
            assert (contents(out) == old and everything(out)[seal] == earlier[seal]) or (
                contents(out) == new and everything(out)[seal] != earlier[seal]
            )
        else:
            assert not is_one_step
            assert {n.removesuffix(".new"): c for n, c in contents(out / "_NEW").items()} == new
            assert (out / "_NEW" / seal).exists()
        yield job()
        assert contents(out) == new
        assert paths.names_in(out) == {*new, seal}
        assert not any("swap" in name for name in paths.names_in(out.parent))
    assert step > 10


@pytest.mark.slow
def test_a_crash_at_any_step_leaves_the_old_scores_or_the_new(model, place, crash, tmp_path):
    root, is_one_step = place
    put(root / "in/a.csv", 25)
    score(saved_model(tmp_path / "other", config(labels=("x", "y"), **TINY)), root)
    put(root / "in/a.csv", 15)

    def job():
        return score(model, root, overwrite=True)

    reruns = crash_at_each_step(crash, root / "in/out", "_SUCCESS", job, is_one_step)
    assert {result.new_rows for result in reruns} == {15, 5, 0}  # so it resumed


@pytest.mark.slow
def test_a_crash_at_any_step_leaves_the_old_corpus_or_the_new(place, crash, tmp_path, monkeypatch):
    root, is_one_step = place
    monkeypatch.setattr(partition, "atomically", paths.atomically)
    data = write_csv(tmp_path / "a.csv", [*reviews(60), ("", "good")])
    textray.prepare(data, str(root / "out"))
    write_csv(data, reviews(50, seed=1))

    def job():
        return textray.prepare(data, str(root / "out"), overwrite=True)

    reruns = crash_at_each_step(crash, root / "out", "manifest.json", job, is_one_step)
    assert {result.rows for result in reruns} == {50}


def test_a_first_prepare_that_is_killed_needs_no_overwrite(crash, tmp_path):
    data = write_csv(tmp_path / "a.csv", reviews(50))
    for step in itertools.count():
        out = tmp_path / f"out{step}"
        if not crash(step, lambda out=out: textray.prepare(data, out)):
            break
        assert textray.prepare(data, out).rows == 50
        assert not (out / "_STARTED").exists()
    assert step > 3


@on_disk_and_in_a_bucket
@pytest.mark.parametrize(
    ("content", "message"),
    [(b"text\n", "no rows"), (b"id,text\n1,\n2,\n", "too many have no score")],
    ids=["header only", "errors"],
)
def test_a_refused_score_leaves_the_earlier_scores(model, root, content, message):
    put(root / "in/a.csv", 15)
    score(model, root)
    before = everything(root / "in/out")
    write_file(root / "in/a.csv", content)
    with pytest.raises(TextrayError, match=message):
        score(model, root, overwrite=True)
    assert everything(root / "in/out") == before
    assert not any(name.endswith(".parquet") for name in paths.names_in(root / "in/out/_NEW"))

    put(root / "in/a.csv", 3)
    assert score(model, root, overwrite=True).rows == 3
    assert paths.names_in(root / "in/out") == {"_SUCCESS", "part-00000-000000.parquet"}


@on_disk_and_in_a_bucket
def test_a_refused_prepare_leaves_the_earlier_corpus(root, tmp_path):
    data = write_csv(tmp_path / "a.csv", reviews(60))
    textray.prepare(data, str(root))
    before = everything(root)
    with pytest.raises(TextrayError, match="train_per_class is 100,000"):
        textray.prepare(data, str(root), overwrite=True, train_per_class=100_000)
    assert everything(root) == before
    assert paths.names_in(root) == set(before)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["skipgram", "skipthought"])
def test_a_refused_embed_leaves_the_earlier_vectors(file, method):
    out = file("2 2\na 1 0\nb 0 1\n", "vectors.txt")
    data = file("text\n" + ("one short sentence\n" * 30 if method == "skipthought" else ""))
    with pytest.raises(TextrayError, match=r"Too few words|several sentences"):
        textray.embed(data, out, method=method, overwrite=True)
    assert out.read_text() == "2 2\na 1 0\nb 0 1\n"


def test_the_folder_stays_the_same_one_with_its_hidden_files(model, tmp_path, monkeypatch):
    put(tmp_path / "in/a.csv", 5)
    score(model, tmp_path)
    (tmp_path / "in/out/.gitignore").write_text("*")
    monkeypatch.chdir(tmp_path / "in/out")
    put(tmp_path / "in/a.csv", 3)
    textray.score(model, tmp_path / "in/a.csv", ".", overwrite=True)
    assert paths.names_in(paths.locate(".")) == {
        ".gitignore",
        "_SUCCESS",
        *contents(tmp_path / "in/out"),
    }
    assert json.loads(paths.locate("_SUCCESS").read_text())["rows"] == 3


def test_a_durable_write_syncs_the_file_and_then_its_folder(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    write_file(tmp_path / "file", b"content")
    assert synced == [(tmp_path / "file").stat().st_ino, tmp_path.stat().st_ino]
