"""The SQLite store is whole or absent, whatever interrupts its making or its upgrade."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy
from alembic import command
from mlflow.store.db import utils as schema

import textray
from samples import register, saved_model
from textray import TextrayError
from textray.inference.config import StoredModel
from textray.tracking import registry, runs

RUN = "INSERT INTO runs (run_uuid, name, experiment_id) VALUES ('abc', 'precious', 1)"
EXPERIMENT = "INSERT INTO experiments (experiment_id, name) VALUES (1, 'mine')"
OLD_VERSION = "181f10493468"  # an early version of MLflow's tables
HALF_A_MIGRATION = "CREATE TABLE model_version_tags (key TEXT)"  # a later migration's table

# `textray models`, which sends itself a signal as it changes a table for the twentieth time.
INTERRUPTED = """
import itertools, os, signal, sys, sqlalchemy
from textray.cli import main

signal.signal(signal.SIGINT, signal.default_int_handler)
number, changes = int(sys.argv.pop()), itertools.count(1)

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def interrupt(connection, cursor, statement, *_):
    if statement.lstrip().startswith("ALTER TABLE") and next(changes) == 20:
        os.kill(os.getpid(), number)

main()
"""

# It opens the store once its input is closed, so that several can do so at one moment.
ON_CUE = """
import sys
import mlflow.store.tracking.sqlalchemy_store
from textray.tracking import runs

print(flush=True)
sys.stdin.read()
runs.start("one of many")
"""


@pytest.fixture
def store_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTRAY_HOME", str(tmp_path))
    return tmp_path / "mlflow.db"


def execute(file, *statements):
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        return [database.execute(statement).fetchall() for statement in statements][-1]


def write_old_store(file, *statements):
    engine = sqlalchemy.create_engine(f"sqlite:///{file}")
    schema.InitialBase.metadata.create_all(engine)
    engine.dispose()
    command.upgrade(schema._get_alembic_config(f"sqlite:///{file}"), OLD_VERSION)
    execute(file, *statements)


def interrupt_models(number):
    arguments = [sys.executable, "-c", INTERRUPTED, "models", str(int(number))]
    ended = subprocess.run(arguments, capture_output=True, text=True)
    assert ended.returncode in (-number, 128 + number), ended.stderr


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_while_the_store_is_made_leaves_none_of_it(store_file, number):
    interrupt_models(number)
    assert execute(store_file, "SELECT name FROM sqlite_master") == []
    assert registry.versions() == []


@pytest.mark.slow
def test_a_kill_during_an_upgrade_leaves_the_old_store_and_the_next_command_upgrades_it(store_file):
    write_old_store(store_file, EXPERIMENT, RUN)
    before = store_file.read_bytes()
    interrupt_models(signal.SIGKILL)
    assert store_file.read_bytes() == before

    assert registry.versions() == []
    assert execute(store_file, "SELECT name FROM runs") == [("precious",)]
    [kept] = store_file.parent.glob("mlflow.db?*")
    assert execute(kept, "SELECT * FROM alembic_version") == [(OLD_VERSION,)]


@pytest.mark.slow
def test_first_commands_that_start_together_all_get_one_store(store_file):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    commands = [subprocess.Popen([sys.executable, "-c", ON_CUE], **pipes) for _ in range(3)]
    for process in commands:
        process.stdout.readline()
    for process in commands:
        process.stdin.close()
    assert [process.wait() for process in commands] == [0, 0, 0]
    assert execute(store_file, "SELECT count(*) FROM runs") == [(3,)]


@pytest.mark.parametrize("rows", [[], pytest.param([EXPERIMENT], marks=pytest.mark.slow)])
def test_a_half_made_store_with_no_run_is_made_again(store_file, tmp_path, rows):
    write_old_store(store_file, HALF_A_MIGRATION, *rows)
    assert register(tmp_path / "model", "first").aliases == ["champion"]


def test_a_half_upgraded_store_with_a_run_is_named_and_left_as_it_is(store_file):
    write_old_store(store_file, EXPERIMENT, RUN, HALF_A_MIGRATION)
    before = store_file.read_bytes()
    with pytest.raises(TextrayError, match=r"(?s)half upgraded.*move mlflow\.db away"):
        registry.versions()
    assert store_file.read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["cut short", "no database", "a table's page"])
def test_a_damaged_file_is_named_and_its_way_out_works(store_file, tmp_path, monkeypatch, damage):
    version = register(tmp_path / "model", "kept")
    content = bytearray(store_file.read_bytes())
    if damage == "cut short":
        del content[len(content) // 2 :]
    elif damage == "no database":
        content[:100] = b"x" * 100
    else:
        query = "SELECT rootpage FROM sqlite_master WHERE name = 'registered_models'"
        [(page,)] = execute(store_file, query)
        content[(page - 1) * 4096 : page * 4096] = b"x" * 4096
    damaged = tmp_path / "damaged.db"
    damaged.write_bytes(content)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{damaged}")
    with pytest.raises(TextrayError, match=r"(?s)damaged\.db is damaged.*artifacts/model"):
        registry.versions()
    assert damaged.read_bytes() == content
    assert textray.load(tmp_path / f"artifacts/{version.run_id}/artifacts/model").labels == [*"ab"]


def test_a_run_that_resumes_after_it_registered_leaves_that_versions_files_alone(tmp_path):
    version = register(tmp_path / "first", "registered-once")
    with runs.started("resumed", earlier=version.run_id) as run:
        run.log_model(StoredModel.read(saved_model(tmp_path / "second")))
    assert textray.load(version.uri).labels == ["a", "b"]
