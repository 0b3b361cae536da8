"""`score` on its own embedded Ray, as on a laptop, with real kills and a real full disk."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import textray
from samples import cli, register, reviews, saved_model, write_csv
from servers import Watched, can_mount
from textray.tracking import registry

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def records(out):
    table = pq.read_table(out)
    names = (Path(source).stem for source in table["source"].to_pylist())
    return list(zip(names, table["row"].to_pylist(), strict=True))


def test_a_kill_of_the_driver_an_actor_a_write_and_the_ending_loses_nothing():
    script = [sys.executable, BENCHMARKS / "kill_scoring.py", "--kills", "4", "--seed", "1"]
    result = subprocess.run(script, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    assert "After each of 4 kills" in result.stdout


@pytest.mark.skipif(not can_mount(), reason="needs mount namespaces")
def test_a_full_disk_is_named_and_the_job_resumes_once_there_is_room(tmp_path):
    write_csv(tmp_path / "a.csv", reviews(6000))
    saved_model(tmp_path / "model")
    (tmp_path / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=100k tmpfs disk
        "$@"; echo $? >status
        mount -o remount,size=10m disk && "$@" && cp -r disk/out out
    """
    score = [sys.executable, "-m", "textray", "score", "model", "a.csv", "--out", "disk/out"]
    command = ["unshare", "-Urm", "sh", "-c", script, "sh", *score, "--json"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (result.returncode, (tmp_path / "status").read_text()) == (0, "2\n"), result.stderr
    assert "parquet: No space left on device. Mend that, and run the same command" in result.stderr
    assert 0 < json.loads(result.stdout)["new_rows"] < 6000
    assert records(tmp_path / "out") == [("a", row) for row in range(6000)]


def test_three_nights_of_a_growing_folder_with_a_kill_and_a_promotion(tmp_path):
    for labels in ("a", "b"), ("c", "d"):
        register(tmp_path / "model", "nightly", labels)
    (dumps := tmp_path / "dumps").mkdir()
    out, sizes = dumps / "scores", {"monday": 1500, "tuesday": 30_000, "wednesday": 700}
    command = ["score", "nightly", dumps, "--out", out, "--keep", "text", "--json"]

    def arrive(day):
        write_csv(dumps / f"{day}.csv", reviews(sizes[day], seed=len(day)))

    def night(*command):
        result = cli(*command)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    arrive("monday")
    assert night(*command)["new_rows"] == 1500

    arrive("tuesday")
    with Watched(tmp_path, os.environ, *command) as run:
        run.wait_for(lambda: len(list(out.glob("part-00001-*"))) >= 2)
        run.process.suspend()
        assert "Another job is writing" in cli(*command).stderr
    assert not (out / "_SUCCESS").exists()
    registry.promote("nightly@2")
    kept, resumed = len(records(out)), night(*command)
    assert (resumed["model"], resumed["new_rows"]) == ("models:/nightly/1", 31_500 - kept)

    arrive("wednesday")
    refused = cli(*command)
    assert refused.returncode == 2
    assert "from models:/nightly/1, and nightly is models:/nightly/2" in refused.stderr
    assert night("score", "nightly@1", *command[2:])["new_rows"] == 700

    assert records(out) == [(day, row) for day, rows in sizes.items() for row in range(rows)]
    sample = pq.read_table(out).to_pylist()[::50]
    expected = textray.predict("nightly@1", [row["text"] for row in sample])
    assert [row["confidence"] for row in sample] == pytest.approx(
        [each.confidence for each in expected], abs=1e-4
    )
