"""Creating and upgrading MLflow's SQLite file, in one step that happens whole or not at all.

MLflow builds its tables in place, in hundreds of separate commits and with no lock. A signal or a
second command in between leaves a file that it can neither use nor finish. So it is given a private
copy to work on, and SQLite writes that back in a single transaction.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy
from mlflow.store.db import utils as schema  # MLflow has no public way to migrate a connection
from mlflow.store.db.base_sql_model import Base

from textray.console import say
from textray.errors import TextrayError

WAIT_SECONDS = 600  # for another command that is upgrading a large file
MIGRATION_TABLES = {"alembic_version", "workspaces"}  # the migrations themselves put rows in these
DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def make_ready(path: Path) -> None:
    """Give the file the tables that the installed MLflow needs, unless it has them.

    A half-built file is built again if it holds no run. Any other damage is refused, and the file
    is left as it is.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with connect(path) as database:
        if _is_ready(database):
            return
        database.execute("BEGIN EXCLUSIVE")
        database.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the lock after the commit
        database.execute("COMMIT")
        if _is_ready(database):  # another command was quicker
            return
        if _tables_with_rows(database):
            _upgrade(database, path)
        else:
            _create(database)


def check_pages(path: Path) -> None:
    """Refuse a file whose pages are damaged. This reads all of it."""
    with connect(path) as database:
        [finding] = database.execute("PRAGMA quick_check(1)").fetchone()
    if finding != "ok":
        raise _damaged(path, finding.splitlines()[-1])


@contextmanager
def connect(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the file, and turn SQLite's failures into messages."""
    try:
        with closing(sqlite3.connect(path, timeout=WAIT_SECONDS, isolation_level=None)) as database:
            yield database
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in DAMAGE_CODES:
            raise _damaged(path, str(error)) from error
        raise TextrayError(
            f"Cannot use the MLflow store {path}: {error}. Mend that, and run the same command."
        ) from error


def _create(database: sqlite3.Connection) -> None:
    _migrated(None).backup(database)


def _upgrade(database: sqlite3.Connection, path: Path) -> None:
    """Migrate a file that has rows. The old one is kept, as an older MLflow cannot read the new."""
    try:
        draft = _migrated(database)
    except Exception as error:  # each migration fails in a way of its own
        if _tables_with_rows(database) == {"experiments"}:
            _create(database)
            return
        reason = str(error).partition("\n")[0]
        raise TextrayError(
            f"The MLflow store {path} was left half upgraded, or is a newer MLflow's: {reason}\n"
            "If a newer MLflow has used it, run: pip install --upgrade mlflow\n"
            f"{_way_out(path)}"
        ) from error
    kept = path.with_name(f"{path.name}.before-{schema._get_latest_schema_revision()}")
    with connect(kept) as copy:
        database.backup(copy)
    draft.backup(database)
    say(f"Upgraded {path} for this version of MLflow. The old file is kept as {kept.name}.")


class _Draft(sqlite3.Connection):
    """A connection that stays open until it is collected.

    On Ctrl-C SQLAlchemy closes a connection and then rolls it back, which would hide the Ctrl-C.
    """

    def close(self) -> None:
        pass


def _migrated(original: sqlite3.Connection | None) -> sqlite3.Connection:
    """Return a migrated copy of a database, or a new one."""
    draft = _Draft("")  # a temporary file that has no name, so a kill leaves nothing behind
    if original:
        original.backup(draft)
    engine = sqlalchemy.create_engine(
        "sqlite://", creator=lambda: draft, poolclass=sqlalchemy.StaticPool
    )
    schema._initialize_tables(engine)
    if not _is_ready(draft):
        raise RuntimeError("Some of MLflow's tables are missing.")
    return draft


def _is_ready(database: sqlite3.Connection) -> bool:
    """Whether it has all of MLflow's tables, in the version that the installed MLflow uses."""
    if not _tables(database) >= {"alembic_version", *Base.metadata.tables}:
        return False
    versions = database.execute("SELECT version_num FROM alembic_version").fetchall()
    return versions == [(schema._get_latest_schema_revision(),)]


def _tables(database: sqlite3.Connection) -> set[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
    return {name for (name,) in database.execute(query)}


def _tables_with_rows(database: sqlite3.Connection) -> set[str]:
    """Return the tables that hold anything of a user's. A migration may have renamed them."""
    return {
        table
        for table in _tables(database) - MIGRATION_TABLES
        if database.execute(f'SELECT 1 FROM "{table}" LIMIT 1').fetchall()
    }


def _damaged(path: Path, reason: str) -> TextrayError:
    return TextrayError(f"The MLflow store {path} is damaged: {reason}.\n{_way_out(path)}")


def _way_out(path: Path) -> str:
    return (
        f"textray has not changed it. Put a backup in its place, or move {path.name} away to start "
        "an empty store. The models are not in that file: any command takes a run's "
        "artifacts/model folder as MODEL."
    )
