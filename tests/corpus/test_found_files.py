"""Whatever could be data is read or refused, and whatever else is passed over is counted."""

import gzip
import io
import os

import pyarrow as pa
import pytest
from pyarrow import orc

from lake import as_csv, as_parquet, as_tar, as_zip, plan, put, table, texts, texts_and_said
from samples import write_workbook
from textray import TextrayError

PICTURE = b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"


def as_orc(content):
    stream = io.BytesIO()
    orc.write_table(content, stream)
    return stream.getvalue()


def as_arrow(content, new=pa.ipc.new_file):
    stream = io.BytesIO()
    with new(stream, content.schema) as writer:
        writer.write_table(content)
    return stream.getvalue()


BINARY = {
    "parquet": as_parquet(table("b")),
    "orc": as_orc(table("b")),
    "arrow": as_arrow(table("b")),
    "stream": as_arrow(table("b"), pa.ipc.new_stream),
    "zip": as_zip({"b.csv": as_csv("b")}),
    "tar": as_tar({"b.csv": as_csv("b")}, ""),
}
READ = {
    "b.parq": BINARY["parquet"],
    "b.parquet.gzip": BINARY["parquet"],
    "b.parquet.snappy": BINARY["parquet"],
    "000000_0": BINARY["orc"],
    "b.orc": BINARY["orc"],
    "b.orc.gz": gzip.compress(BINARY["orc"]),
    "b.feather": BINARY["arrow"],
    "b.arrow.gz": gzip.compress(BINARY["arrow"]),
    "b.arrow": BINARY["stream"],
    "b.csv.lz4": pa.compress(as_csv("b"), "lz4", asbytes=True),
    "b.tar.gz": as_tar({"b.csv": as_csv("b")}),
    "b.tgz": as_tar({"b.csv": as_csv("b")}),
    "b.tar.xz": as_tar({"b.csv": as_csv("b")}, "xz"),
    "b.zip": BINARY["zip"],
    "b.dat": as_csv("b"),
    "b.csv.1": as_csv("b"),
}


@pytest.mark.parametrize("name", READ)
def test_data_beside_a_csv_is_read(tmp_path, name):
    put(tmp_path, {"0.csv": as_csv("a"), name: READ[name]})
    assert texts(tmp_path) == texts(tmp_path / "*") == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.avro", b"Obj\x01\x04\x16"),
        ("b.records", b"Obj\x01\x04\x16"),
        ("b.csv.snappy", b"\x00\x00\x00\x10text"),
        ("b.csv.enc", bytes(range(256))),
        ("b.dump", gzip.compress(as_csv("b"), mtime=0)),
        ("b.7z", b"7z\xbc\xaf\x27\x1c\x00\x04"),
    ],
)
def test_data_that_cannot_be_read_is_refused_by_name(tmp_path, name, content):
    put(tmp_path, {"a.csv": as_csv("a"), name: content})
    with pytest.raises(TextrayError, match=f"{name} is in a format that textray does not read"):
        plan(tmp_path)
    assert texts(tmp_path / "*.csv") == ["a"]


def test_whatever_is_no_data_is_counted(tmp_path):
    others = {"b.png": PICTURE, "c.xyz": PICTURE, "README": "Hi", "a.csv.bak": as_csv("a")}
    put(tmp_path, {"a.csv": as_csv("a"), "_SUCCESS": "", "dataset_info.json": "{}", **others})
    os.mkfifo(tmp_path / "pipe")
    found, said = texts_and_said(tmp_path)
    assert found == ["a"]
    for count in "not data (5)", "hidden files and folders (1)", "special files (1)":
        assert count in said


def test_a_folder_with_no_data_says_what_it_holds(tmp_path):
    with pytest.raises(TextrayError, match=r"holds no file that textray reads.\n.*\(1\).*a.png"):
        plan(put(tmp_path, {"a.png": PICTURE}))


@pytest.mark.parametrize("name", ["b.txt", "b.log"])
def test_lines_beside_a_table_to_score_are_refused_with_advice_that_works(tmp_path, name):
    put(tmp_path, {"a.csv": as_csv("a"), name: "b\nc\n", "notes.txt": "Ask Ann."})
    with pytest.raises(TextrayError, match=f"{name} is plain text .* name it as well"):
        plan(tmp_path, scoring=True)
    assert texts(tmp_path, tmp_path / name, scoring=True) == ["a", "b", "c"]
    assert texts(tmp_path / "*.csv", scoring=True) == ["a"]


@pytest.mark.parametrize("name", ["corpus", "corpus.data"])
@pytest.mark.parametrize("kind", [*BINARY, "workbook", "text"])
def test_a_named_file_is_told_by_its_first_bytes(tmp_path, name, kind):
    if kind == "workbook":
        write_workbook(tmp_path / name, one=[["text", "label"], ["b", "x"]])
    else:
        put(tmp_path, {name: BINARY.get(kind, as_csv("b"))})
    assert texts(tmp_path / name) == ["b"]


def test_a_named_file_that_is_not_text_is_refused(tmp_path):
    put(tmp_path, {"a.data": PICTURE, "b.data": "ORCHARD\n", "c.data": "a stray \0"})
    with pytest.raises(TextrayError, match=r"a\.data is in a format"):
        plan(tmp_path / "a.data")
    assert len(texts(tmp_path / "b.data", tmp_path / "c.data", scoring=True)) == 2


@pytest.fixture(params=["disk", pytest.param("bucket", marks=pytest.mark.slow)])
def place(request, tmp_path):
    return tmp_path if request.param == "disk" else request.getfixturevalue("bucket") / "in"


def test_a_glob_reads_only_the_hidden_folders_that_it_spells_out(place):
    put(place, {"d/a.csv": as_csv("a"), "d/_temporary/0/a.csv": as_csv("t"), "d/.b.csv": "b"})
    for pattern in "d/*", "*", "**", "**/*.csv", "d/**/*":
        found, said = texts_and_said(place / pattern)
        assert found == ["a"]
        assert "_temporary" in said
    with pytest.raises(TextrayError, match="No such file"):
        plan(place / "d/*/0/*.csv")
    for pattern in "d/_temporary/*", "*/_t*", "**/_temporary/**/*.csv", "d/_temporary":
        assert texts(place / pattern) == ["t"]


def test_what_a_shell_expands_is_read_as_the_glob_would_be(tmp_path):
    put(tmp_path, {"a.csv": as_csv("a"), "_temporary/a.csv": as_csv("a"), "_SUCCESS": "{}"})
    assert texts(*sorted(tmp_path.iterdir())) == ["a"]


@pytest.mark.slow
def test_no_key_of_a_bucket_is_lost(bucket):
    keys = {
        "in//a.csv": "a",
        "in/b": "b",
        "in/b/c.csv": "c",
        "in/d/e.csv": "e",
        "in/f//g/h.csv": "h",
    }
    for key, text in keys.items():
        bucket.fs.pipe_file(
            f"{bucket.path}{key}",
            f'{{"text": "{text}"}}'.encode() if key == "in/b" else as_csv(text),
        )
    bucket.fs.pipe_file(f"{bucket.path}in/d", b"")
    for pattern in "in", "in/*", "in/**":
        assert sorted(texts(bucket / pattern, scoring=True)) == ["a", "b", "c", "e", "h"]
    assert sorted(texts(bucket / "in/**/*.csv")) == ["a", "c", "e", "h"]
    assert texts(bucket / "in/b", scoring=True) == ["b", "c"]
    assert texts(bucket / "in/d") == texts(f"{bucket}in/d/") == texts(f"{bucket}in/[d]/") == ["e"]


@pytest.mark.parametrize("pattern", ["", "**/*.csv"])
def test_links_neither_loop_nor_double_a_folder(tmp_path, pattern):
    data = tmp_path / "data"
    put(tmp_path, {"data/day=1/a.csv": as_csv("a"), "far/b.csv": as_csv("b"), "c.csv": as_csv("c")})
    links = {"current": "day=1", "day=1/up": "..", "top": "..", "self": "self", "far": "../far"}
    for name, target in links.items():
        (data / name).symlink_to(target)
    found, said = texts_and_said(data / pattern)
    assert found == ["a", "b"]
    assert "links that loop" in said
    assert plan(data / pattern)[0].table.partition == {"day": "1"}


def test_a_link_to_nothing_is_refused(tmp_path):
    put(tmp_path, {"a.csv": as_csv("a")})
    (tmp_path / "day2").symlink_to("unmounted")
    with pytest.raises(TextrayError, match="day2 is a link to nothing"):
        plan(tmp_path)
