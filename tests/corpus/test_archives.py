"""A zip or tar is read as the folder that it holds."""

import os
import pickle
import time

import pytest

import textray
from lake import as_csv, as_tar, as_zip, plan, put, records, scored, texts, texts_and_said
from samples import saved_model
from textray import TextrayError
from textray.corpus import chunks
from textray.corpus.fingerprints import FileFingerprint

FILES = {"corpus/a.csv": as_csv("a"), "corpus/b.csv": as_csv("b"), "__MACOSX/._a.csv": b"\0"}


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTRAY_HOME", str(tmp_path / "home"))


@pytest.mark.parametrize(("name", "pack"), [("c.zip", as_zip), ("c.tar.gz", as_tar)])
def test_members_are_named_and_located_within_their_archive(tmp_path, monkeypatch, name, pack):
    put(tmp_path, {name: pack(FILES)})
    monkeypatch.chdir(tmp_path)
    assert [r["source"] for r in records(name)] == [f"{name}/corpus/a.csv", f"{name}/corpus/b.csv"]
    assert texts(f"{name}/corpus/b.csv") == texts(f"{name}/*/b.*") == ["b"]
    assert texts(name, f"{name}/corpus") == ["a", "b"]
    source = pickle.loads(pickle.dumps(plan(name)[0]))
    assert source.table.file.location == f"{tmp_path}/{name}/corpus/a.csv"
    assert [len(chunk) for chunk in chunks.read(source)] == [1]


def test_a_fingerprint_follows_the_archive_and_not_its_unpacked_copy(tmp_path, monkeypatch):
    archive = tmp_path / "c.tar"
    put(tmp_path, {"c.tar": as_tar({"in.zip": as_zip(FILES)}, "")})
    a, b = (FileFingerprint.of(source.table.file) for source in plan(archive))
    monkeypatch.setenv("TEXTRAY_HOME", str(tmp_path / "another"))
    assert a.difference() is None
    put(tmp_path, {"c.tar": as_tar({"in.zip": as_zip(FILES | {"corpus/a.csv": as_csv("c")})}, "")})
    assert a.difference() == f"{archive}/in.zip/corpus/a.csv has changed"
    assert b.difference() is None
    assert len(list((tmp_path / "another/_unpacked").iterdir())) == 2


def test_an_archive_is_unpacked_once_and_its_copy_goes_after_a_week(tmp_path):
    put(tmp_path, {"c.zip": as_zip(FILES), "d.zip": as_zip(FILES)})
    assert "Unpacking" in texts_and_said(tmp_path / "c.zip")[1]
    assert "Unpacking" not in texts_and_said(tmp_path / "c.zip")[1]
    [copy] = (tmp_path / "home/_unpacked").iterdir()
    os.utime(copy, (0, time.time() - 8 * 24 * 3600))
    plan(tmp_path / "d.zip")
    assert not copy.exists()


@pytest.mark.parametrize(
    "content",
    [
        as_zip({"../../../out.csv": as_csv("a")}),
        as_tar({"a/../../../../out.csv": as_csv("a")}, ""),
        as_tar({"up/out.csv": as_csv("a")}, "", links={"up": "../../.."}),
        as_tar({}, "", links={"a.csv": "/out.csv"}),
    ],
    ids=["zip", "tar", "link", "absolute link"],
)
def test_no_member_leaves_its_folder(tmp_path, content):
    put(tmp_path, {"download": content})
    with pytest.raises(TextrayError, match="leads out of the archive"):
        plan(tmp_path / "download")
    assert not list(tmp_path.rglob("out.csv"))
    assert not list((tmp_path / "home/_unpacked").iterdir())


def test_a_link_within_an_archive_doubles_nothing(tmp_path):
    put(tmp_path, {"c.tgz": as_tar(FILES, links={"latest.csv": "corpus/b.csv"})})
    assert texts(tmp_path / "c.tgz") == ["a", "b"]


WHOLE = as_tar(FILES, "")
DAMAGED = {
    "cut.zip": as_zip(FILES)[:-30],
    "cut.tar.gz": as_tar(FILES)[:-6],
    "between members.tar": WHOLE[:1024],
    "in a member.tar": WHOLE[:520],
    "header.tar": WHOLE[:1024] + b"?" + WHOLE[1025:],
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_archive_is_refused(tmp_path, name):
    put(tmp_path, {name: DAMAGED[name]})
    with pytest.raises(TextrayError, match=f"{name} is damaged"):
        plan(tmp_path / name)


@pytest.mark.parametrize("into", ["", "c/"])
def test_an_archive_beside_its_own_files_doubles_nothing(tmp_path, into):
    put(tmp_path, {"c.tar.gz": as_tar(FILES), **{into + name: FILES[name] for name in FILES}})
    found, said = texts_and_said(tmp_path)
    assert found == ["a", "b"]
    assert "unpacked already (1)" in said
    (tmp_path / into / "corpus/b.csv").unlink()
    with pytest.raises(TextrayError, match="also lies unpacked beside its archive"):
        plan(tmp_path)


@pytest.mark.slow
def test_scores_go_on_when_an_archive_grows(root, tmp_path):
    model = saved_model(tmp_path / "model")
    out = tmp_path / "out"
    put(root, {"c.zip": as_zip(FILES)})
    assert textray.score(model, str(root), out=out).new_rows == 2
    put(root, {"c.zip": as_zip(FILES | {"c.csv": as_csv("c")})})
    assert textray.score(model, str(root), out=out).new_rows == 1
    names = ["corpus/a.csv", "corpus/b.csv", "c.csv"]
    assert [row["source"] for row in scored(out)] == [f"{root}/c.zip/{name}" for name in names]


def test_ray_scores_an_archive(cluster, tmp_path):
    put(tmp_path, {"c.tgz": as_tar({"a/1.txt": "one", "b/2.txt": "two"})})
    textray.score(saved_model(tmp_path / "model"), tmp_path / "c.tgz", out=tmp_path / "out")
    sources = [row["source"] for row in scored(tmp_path / "out")]
    assert sources == [f"{tmp_path}/c.tgz/a/1.txt", f"{tmp_path}/c.tgz/b/2.txt"]
