"""Small inputs under `root/in`, and their scores in `root/in/out`."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import textray
from samples import reviews
from textray.storage import paths
from textray.storage.paths import write_file

on_disk_and_in_a_bucket = pytest.mark.parametrize(
    "root", ["disk", pytest.param("bucket", marks=pytest.mark.slow)], indirect=True
)


def put(path, rows, seed=0):
    content = "".join(["text\n", *(f"{text}\n" for text, _ in reviews(rows, seed))]).encode()
    write_file(path, gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)


def score(model, root, data="in", **options):
    return textray.score(model, str(root / data), str(root / "in/out"), **options)


def scores(root):
    out = root / "in/out"
    names = sorted(name for name in paths.names_in(out) if name.startswith("part-"))
    parts = [pq.read_table(pa.BufferReader((out / name).read_bytes())) for name in names]
    return pa.concat_tables(parts) if parts else pa.table({})


def records(root):
    rows = scores(root).select(["source", "row"]).to_pylist()
    return [(row["source"].rpartition("/in/")[2], row["row"]) for row in rows]


def all_of(**files):
    return [(f"{name}.csv", row) for name, rows in files.items() for row in range(rows)]


def contents(folder):
    """The files that a reader sees."""
    names = (name for name in paths.names_in(folder) if name[0] not in "._")
    return {name: (folder / name).read_bytes() for name in names}


def make_version_2(out):
    """Leave in a manifest only what format 2 had."""
    [path] = (out / name for name in paths.names_in(out) & {"_STARTED", "_SUCCESS"})
    manifest = json.loads(path.read_text()) | {"format_version": 2}
    for key in ("kept", "keeps_partitions", "checksums"):
        manifest.pop(key, None)
    for entry in manifest["inputs"].values():
        entry.pop("readers", None)
    write_file(path, json.dumps(manifest).encode())
