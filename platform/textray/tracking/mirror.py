"""A copy of an MLflow server's SQLite file in a bucket, so that the registry outlives its machine.

`cluster.yaml` runs both commands on the head:

    python -m textray.tracking.mirror restore FILE FOLDER    # before the server starts
    python -m textray.tracking.mirror follow FILE FOLDER     # beside it

Each machine writes a copy under its own name, so that none overwrites the work of another.
"""

import argparse
import signal
import socket
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

from textray.console import say
from textray.errors import TextrayError
from textray.storage import paths
from textray.storage.paths import AnyPath
from textray.tracking import database

POLL_SECONDS = 1


def restore(file: Path, folder: AnyPath) -> None:
    """Fetch the newest copy, unless this machine has the file, and make it ready for the server.

    It ends by writing this machine's copy, so a folder that cannot be written fails at once.
    """
    if not file.exists():
        copies = [folder / name for name in paths.names_in(folder) if name.endswith(".db")]
        if copies:
            newest = max(copies, key=lambda copy: copy.stat().st_mtime)
            paths.write_file(file, newest.read_bytes())
            say(f"Restored the runs and the registry from {newest}.")
    database.make_ready(file)
    with database.connect(file) as source:
        _upload(source, folder)


def follow(file: Path, folder: AnyPath, stop: threading.Event) -> None:
    """Copy the file whenever it has changed, and a last time once `stop` is set."""
    copied = None
    stopping = False
    with database.connect(file) as source:
        while not stopping:
            stopping = stop.wait(POLL_SECONDS)
            [version] = source.execute("PRAGMA data_version").fetchone()
            if version == copied:
                continue
            try:
                _upload(source, folder)
                copied = version
            except Exception as error:  # the clients' errors have no base in common
                say(f"The registry's copy in {folder} is behind, and will be tried again: {error}")


def _upload(source: sqlite3.Connection, folder: AnyPath) -> None:
    """Write the database as it is between two transactions. A copy of its file could be torn."""
    with closing(sqlite3.connect(":memory:")) as snapshot:
        source.backup(snapshot)
        paths.write_file(folder / f"{socket.gethostname()}.db", snapshot.serialize())


def main() -> None:
    """Run `restore` or `follow`."""
    parser = argparse.ArgumentParser(description="Keep a copy of MLflow's file in a bucket.")
    parser.add_argument("command", choices=["restore", "follow"])
    parser.add_argument("file", type=Path)
    parser.add_argument("folder")
    options = parser.parse_args()
    try:
        folder = paths.locate(options.folder)
        if options.command == "restore":
            restore(options.file, folder)
        else:
            stop = threading.Event()
            signal.signal(signal.SIGTERM, lambda *_: stop.set())  # the machine is shutting down
            follow(options.file, folder, stop)
    except (TextrayError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
