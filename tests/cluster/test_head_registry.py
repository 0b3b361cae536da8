"""The registry outlives cluster.yaml's head.

The file's own commands run here, but for Ray's, with a folder as the head's disk and a local S3.
"""

import os
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml

import textray
from samples import register
from servers import free_port, kill, until
from textray.tracking import registry

ROOT = Path(__file__).parents[2]
COMMANDS = yaml.safe_load((ROOT / "cluster.yaml").read_text())["head_start_ray_commands"]


def processes_of(disk):
    """Return the processes that the head's commands started, which have its disk as their home."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME") == str(disk):
                found.append(process)
    return found


def answers(url):
    with suppress(OSError):
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5)
    return None


@contextmanager
def head(disk, bucket):
    """Start a head on a new disk, and yield MLflow's URL. It ends with no warning."""
    disk.mkdir()
    port = str(free_port())
    environment = os.environ | {
        "HOME": str(disk),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_WORKERS": "1",
    }
    try:
        for command in COMMANDS:
            if "ray start" not in command and "ray stop" not in command:
                command = command.replace("5000", port)
                command = command.replace("s3://YOUR-BUCKET", str(bucket).rstrip("/"))
                subprocess.run(["bash", "-c", command], env=environment, cwd=disk, check=True)
        until(lambda: answers(f"http://127.0.0.1:{port}/health"))
        yield f"http://127.0.0.1:{port}"
    finally:
        kill(processes_of(disk))


def values_in(file):
    with closing(sqlite3.connect(file)) as database:
        return database.execute("SELECT * FROM notes").fetchall()


def write(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute(statement)


@pytest.mark.slow
def test_a_new_head_has_the_versions_and_the_champion_of_the_last(tmp_path, bucket, monkeypatch):
    def copied_champion():
        with closing(sqlite3.connect(":memory:")) as copy:
            copy.deserialize((bucket / "registry" / f"{socket.gethostname()}.db").read_bytes())
            return copy.execute("SELECT version FROM registered_model_aliases").fetchall()

    with head(tmp_path / "first", bucket) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        register(tmp_path / "one", "reviews")
        register(tmp_path / "two", "reviews", labels=("c", "d"))
        registry.promote("reviews@2")
        until(lambda: copied_champion() == [(2,)], seconds=60)

    with head(tmp_path / "second", bucket) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        assert [version.aliases for version in registry.versions()] == [[], ["champion"]]
        assert textray.load("reviews").labels == ["c", "d"]


@pytest.mark.slow
def test_a_head_starts_from_the_newest_copy_and_overwrites_no_other(tmp_path):
    from textray.tracking import database, mirror

    copies = tmp_path / "copies"
    for name, age in ("a", 200), ("b", 100), ("c", 300):
        database.make_ready(copies / f"{name}.db")
        write(copies / f"{name}.db", f"CREATE TABLE notes AS SELECT '{name}'")
        os.utime(copies / f"{name}.db", (time.time() - age,) * 2)

    file = tmp_path / "mlflow.db"
    mirror.restore(file, copies)
    write(file, "INSERT INTO notes VALUES ('not yet copied')")
    mirror.restore(file, copies)  # as a second `ray up` does
    assert values_in(file) == [("b",), ("not yet copied",)]
    assert [values_in(copies / f"{name}.db") for name in "abc"] == [[("a",)], [("b",)], [("c",)]]


def test_a_copy_that_fails_is_tried_again_and_the_last_change_is_copied(tmp_path, monkeypatch):
    from textray.tracking import mirror

    failures = []
    monkeypatch.setattr(mirror, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(mirror, "say", failures.append)
    file, copies, stop = tmp_path / "mlflow.db", tmp_path / "copies", threading.Event()
    write(file, "CREATE TABLE notes AS SELECT 1")
    copies.write_text("A file is in the folder's way.")
    following = threading.Thread(target=mirror.follow, args=[file, copies, stop], daemon=True)
    following.start()
    until(lambda: failures, seconds=30, pause=0.01)
    monkeypatch.setattr(mirror, "POLL_SECONDS", 600)
    copies.unlink()
    write(file, "INSERT INTO notes VALUES (2)")
    stop.set()
    following.join()
    assert values_in(copies / f"{socket.gethostname()}.db") == [(1,), (2,)]


@pytest.mark.slow
def test_a_bucket_that_cannot_be_written_stops_the_heads_start(tmp_path, s3):
    with pytest.raises(subprocess.CalledProcessError), head(tmp_path / "head", "s3://missing"):
        pass
