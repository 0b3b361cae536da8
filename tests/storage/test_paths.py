import bz2
import gzip
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import textray
from samples import read, saved_model, snap_block, write_workbook
from textray import TextrayError
from textray.storage import paths
from textray.storage.paths import atomically, write_file

CSV = b"text,label\none,a\ntwo,b\n"


@pytest.mark.parametrize(
    "uri",
    [
        "s3://key:hunter2@bucket/a.csv",
        "s3://key:hun/ter2@bucket/a.csv",
        "s3://bucket/a.csv?secret_key=hunter2",
        "https://me:hunter2@127.0.0.1/a.csv",
        "s3:/hunter2/a.csv",
    ],
)
def test_a_uri_with_a_secret_or_no_bucket_is_refused_and_not_repeated(uri):
    with pytest.raises(TextrayError, match="A URI") as raised:
        paths.locate(uri)
    assert "ter2" not in str(raised.value)


@pytest.mark.parametrize("uri", ["hf://datasets/a/b@main/c.csv", "s3://b/t=10:30/me@home/?.csv"])
def test_a_key_may_hold_what_a_password_would(uri):
    assert paths.check_uri(uri) is None


def test_a_bucket_reads_as_the_same_folder_on_disk_does(bucket, tmp_path):
    (disk := tmp_path / "data").mkdir()
    files = {
        "tables/a #1 100%.csv": CSV,
        "tables/b.csv.gz": gzip.compress(CSV),
        "tables/c.csv.xz": lzma.compress(CSV),
        "tables/deep/d.txt.bz2": bz2.compress(snap_block("three").encode()),
        "tables/_hidden.csv": CSV,
        "zhang/train.csv": b'"1","a title","a body"\n"2","another","and more"\n',
        "zhang/classes.txt": b"first\nsecond\n",
        "classes/pos/1.txt": b"good\nindeed",
        "classes/neg/2.txt": b"bad",
    }
    for name, content in files.items():
        write_file(disk / name, content)
    pq.write_table(pa.table({"text": ["four"], "label": [4]}), disk / "tables/e.parquet")
    write_workbook(disk / "tables/f.xlsx", Sheet=[("text", "label"), ("five", "c")])
    for file in filter(lambda path: path.is_file(), disk.rglob("*")):
        write_file(bucket / str(file.relative_to(disk)), file.read_bytes())

    for name, rows in {"tables": 9, "tables/*.csv.?z": 4, "zhang": 2, "classes": 2}.items():
        assert read(bucket / name) == read(disk / name)
        assert len(read(bucket / name)) == rows
    with pytest.raises(TextrayError, match=r"Did you mean 'b\.csv\.gz'"):
        read(bucket / "tables/bb.csv.gz")


def test_a_model_loads_from_a_bucket(bucket, tmp_path):
    there, here = saved_model(bucket / "model"), saved_model(tmp_path)
    assert textray.predict(str(there), "a text") == textray.predict(here, "a text")


def test_a_write_that_fails_leaves_the_old_file(root):
    write_file(root / "file", b"old")
    with pytest.raises(ZeroDivisionError), atomically(root / "file") as stream:
        stream.write(b"half")
        stream.write(1 / 0)
    assert (paths.names_in(root), (root / "file").read_bytes()) == ({"file"}, b"old")


def test_a_missing_bucket_is_named_and_not_made(s3, tmp_path, corpus):
    with pytest.raises(TextrayError, match=r"s3://no-such/out.*bucket does not exist"):
        textray.score(saved_model(tmp_path), corpus / "test.csv", "s3://no-such/out")
