"""The folders that a job writes: its `--out`, and scratch space."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar, cast

from textray import locks, places
from textray.errors import require
from textray.locks import LOCK, Confirm
from textray.places import Place
from textray.stored import DRAFT, STARTED, is_document, write_file

P = TypeVar("P", bound=Place)


@dataclass(frozen=True)
class Output:
    """A folder that one job has to itself. `_STARTED` stands in it until `seal` does."""

    folder: Place
    seal: str
    files: str  # a pattern for the other files that this kind of job writes

    @contextmanager
    def locked(self) -> Iterator[Confirm]:
        require(not self.folder.is_file(), f"--out {self.folder} is a file. Name a folder.")
        hidden = (".", LOCK)  # which no reader of Parquet sees
        present = {name for name in places.names_in(self.folder) if not name.startswith(hidden)}
        foreign = present - self._ours(present)
        require(
            not foreign,
            f"--out {self.folder} holds {min(foreign, default='')}, which this command did not "
            "write. Name a new or empty folder.",
        )
        busy = f"Another job is writing to {self.folder}. Let it end, or name another --out."
        with locks.held(self.folder, busy) as confirm:
            for name in places.names_in(self.folder):
                if re.fullmatch(DRAFT, name):
                    places.remove(self.folder / name)
            yield confirm

    def is_sealed(self) -> bool:
        return is_document(self.folder / self.seal)

    def has_files(self) -> bool:
        return any(re.fullmatch(self.files, name) for name in places.names_in(self.folder))

    def clear(self) -> None:
        """An empty `_STARTED` comes first, so that what a crash leaves is ours, and not whole."""
        write_file(self.folder / STARTED, b"")
        places.remove(self.folder / self.seal)
        for name in self._ours(places.names_in(self.folder)) - {STARTED}:
            places.remove(self.folder / name)

    def _ours(self, names: set[str]) -> set[str]:
        if not (STARTED in names or self.is_sealed()):
            return set()
        pattern = "|".join([re.escape(self.seal), STARTED, self.files])
        return {name for name in names if re.fullmatch(pattern, name)}


@contextmanager
def scratch(root: P, locked: Place) -> Iterator[P]:
    """Named after a folder that is the job's alone, so that a rerun clears what a kill left.

    The system's temporary folder would not do: it is often small, or in memory.
    """
    folder = root / "scratch" / hashlib.sha256(str(locked).encode()).hexdigest()[:16]
    places.remove_folder(folder)
    try:
        yield cast(P, folder)
    finally:
        with suppress(Exception):  # or a bucket that is down would hide the job's own error
            places.remove_folder(folder)
