"""Damage does not pass for health, and health is not proved anew each night."""

import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import textray
from samples import reviews, write_csv
from scored import all_of, contents, make_version_2, on_disk_and_in_a_bucket, put, records, score
from textray import TextrayError, console
from textray.corpus.prepared import read_shard
from textray.scoring import writer
from textray.storage import paths
from textray.storage.paths import write_file

STORED = Path(__file__).parents[1] / "stored"


def truncated(content):
    return content[: len(content) // 2]


def overwritten(content):
    return content[:60] + bytes(byte ^ 1 for byte in content[60:64]) + content[64:]


@on_disk_and_in_a_bucket
@pytest.mark.parametrize("damage", [truncated, overwritten])
@pytest.mark.parametrize("version", [2, 3])
def test_a_damaged_part_is_named_and_scored_again(model, root, damage, version):
    put(root / "in/a.csv", 25)
    score(model, root)
    before = contents(root / "in/out")
    if version == 2:
        make_version_2(root / "in/out")
    part = root / "in/out/part-00000-000001.parquet"
    write_file(part, damage(part.read_bytes()))
    with console.stderr.capture() as said:
        assert score(model, root).new_rows == 10
    assert f"{part} is damaged" in said.get()
    assert contents(root / "in/out") == before


def test_a_part_in_the_place_of_another_is_damage(model, tmp_path):
    put(tmp_path / "in/a.csv", 25)
    score(model, tmp_path)
    shutil.copy(*(tmp_path / f"in/out/part-00000-00000{chunk}.parquet" for chunk in (0, 1)))
    assert score(model, tmp_path).new_rows == 10
    assert records(tmp_path) == all_of(a=25)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_truncated_part_of_an_earlier_release_is_scored_again(version, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / version / "scored", tmp_path / "scored"))
    model = STORED / "v1/vdcnn"
    manifest = Path("out/_SUCCESS")  # version 1 knows its model by name alone
    manifest.write_text(manifest.read_text().replace("models:/stored/1", str(model)))
    healthy = Path("out/part-00001-000000.parquet").read_bytes()
    os.truncate("out/part-00000-000000.parquet", 100)
    result = textray.score(model, "in", "out", max_errors=0.5)
    assert (result.rows, result.new_rows) == (4, 3)
    assert Path("out/part-00001-000000.parquet").read_bytes() == healthy


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_touched_file_is_hashed_once_and_no_other_is_read(
    model, tmp_path, monkeypatch, overwrite
):
    put(tmp_path / "in/a.csv", 25)
    score(model, tmp_path)
    score(model, tmp_path, overwrite=overwrite)
    touched = [tmp_path / "in/a.csv", tmp_path / "in/out/part-00000-000001.parquet"]
    for path in touched:
        os.utime(path, (1, 1))
    opened, open_path = [], Path.open
    monkeypatch.setattr(Path, "open", lambda p, *a, **k: opened.append(p) or open_path(p, *a, **k))
    for expected in touched, []:
        opened.clear()
        assert score(model, tmp_path).new_rows == 0
        assert sorted(path for path in opened if path.suffix in (".csv", ".parquet")) == expected


@pytest.mark.slow
@pytest.mark.parametrize("files", [1, 25])
def test_a_file_that_changes_in_a_bucket_while_it_is_scored_is_noticed(
    model, bucket, monkeypatch, files
):
    for number in range(files):
        put(bucket / f"in/{number}.csv", 2)
    elsewhere = paths.locate(str(bucket / "in/0.csv"))  # a client other than that of the listing
    write = writer.Writer.write
    with monkeypatch.context() as patch:
        patch.setattr(writer.Writer, "write", lambda *a: (put(elsewhere, 8), write(*a)))
        with pytest.raises(TextrayError, match=r"0\.csv changed while"):
            score(model, bucket)
    assert score(model, bucket).rows == 8 + 2 * (files - 1)


@pytest.mark.parametrize("damage", [truncated, overwritten])
def test_a_damaged_shard_is_named_with_the_way_out(model, tmp_path, damage):
    textray.prepare(write_csv(tmp_path / "a.csv", reviews(60)), tmp_path / "corpus")
    shard = tmp_path / "corpus/validation-00000.parquet"
    content = shard.read_bytes()
    start = pq.read_metadata(shard).row_group(0).column(2).data_page_offset
    shard.write_bytes(content[:start] + damage(content[start:]))
    message = r"(?s)validation-00000\.parquet is damaged.*prepare it with --overwrite"
    with pytest.raises(TextrayError, match=message):
        textray.evaluate(model, tmp_path / "corpus")
    with pytest.raises(TextrayError, match=message):
        read_shard(shard)  # as training does
