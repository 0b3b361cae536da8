"""The folders that a job writes, its `--out` and its scratch space, and their locks.

A folder has one job at a time. A lock does not outlive its job, however that ends.
"""

import fcntl
import hashlib
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from textray.console import say
from textray.errors import TextrayError, require
from textray.storage import paths
from textray.storage.paths import DRAFT, STARTED, AnyPath, has_format_version, write_file

if TYPE_CHECKING:
    from upath import UPath

LOCK = "_LOCK"
RENEW_SECONDS = 2  # between the rewrites of a lease in a bucket
LAPSE_SECONDS = 15  # a lease that stands still for so long is a dead job's

# To be called before each write. It raises if the folder is no longer this job's.
Confirm = Callable[[], None]
P = TypeVar("P", bound=AnyPath)


def locked(folder: AnyPath, refusal: str) -> AbstractContextManager[Confirm]:
    """Lock a folder for the length of a `with` block. If another job has it, raise `refusal`."""
    if isinstance(folder, Path):
        return _flock(folder, refusal)
    return _Lease(folder, refusal).locked()


@dataclass(frozen=True)
class Output:
    """A folder that one job has to itself. `_STARTED` stands in it until `seal` does."""

    folder: AnyPath
    seal: str  # the name of the file that is written last
    files: str  # a pattern for the other files that this kind of job writes

    @contextmanager
    def locked(self) -> Iterator[Confirm]:
        """Lock the folder and sweep away its drafts. Refuse one that holds anyone else's files."""
        require(not self.folder.is_file(), f"--out {self.folder} is a file. Name a folder.")
        hidden = (".", LOCK)  # which no reader of Parquet sees
        present = {name for name in paths.names_in(self.folder) if not name.startswith(hidden)}
        foreign = present - self._ours(present)
        require(
            not foreign,
            f"--out {self.folder} holds {min(foreign, default='')}, which this command did not "
            "write. Name a new or empty folder.",
        )
        busy = f"Another job is writing to {self.folder}. Let it end, or name another --out."
        with locked(self.folder, busy) as confirm:
            for name in paths.names_in(self.folder):
                if re.fullmatch(DRAFT, name):
                    paths.remove(self.folder / name)
            yield confirm

    def is_sealed(self) -> bool:
        """Whether the folder holds a finished result."""
        return has_format_version(self.folder / self.seal)

    def has_files(self) -> bool:
        """Whether the folder holds any file that matches `files`."""
        return any(re.fullmatch(self.files, name) for name in paths.names_in(self.folder))

    def clear(self) -> None:
        """Remove the earlier result.

        An empty `_STARTED` comes first, so that what a crash leaves is ours, and not whole.
        """
        write_file(self.folder / STARTED, b"")
        paths.remove(self.folder / self.seal)
        for name in self._ours(paths.names_in(self.folder)) - {STARTED}:
            paths.remove(self.folder / name)

    def _ours(self, names: set[str]) -> set[str]:
        if not (STARTED in names or self.is_sealed()):
            return set()
        pattern = "|".join([re.escape(self.seal), STARTED, self.files])
        return {name for name in names if re.fullmatch(pattern, name)}


@contextmanager
def scratch(root: P, locked: AnyPath) -> Iterator[P]:
    """Give the path of a scratch folder under `root`, and remove that folder afterwards.

    It is named after `locked`, a folder that is the job's alone, so that a rerun clears what a kill
    left. The system's temporary folder would not do: it is often small, or in memory.
    """
    folder = root / "scratch" / hashlib.sha256(str(locked).encode()).hexdigest()[:16]
    paths.remove_folder(folder)
    try:
        yield cast(P, folder)
    finally:
        with suppress(Exception):  # or a bucket that is down would hide the job's own error
            paths.remove_folder(folder)


@contextmanager
def _flock(folder: Path, refusal: str) -> Iterator[Confirm]:
    """Lock a folder on a disk. The kernel releases the lock with the process.

    A folder that was made for the lock alone is removed.
    """
    path = folder / LOCK
    made = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A job that was just leaving may have removed the file that we opened.
            require(os.path.samestat(path.stat(), os.fstat(file.fileno())), refusal)
        except (BlockingIOError, FileNotFoundError):
            raise TextrayError(refusal) from None
        try:
            yield lambda: None
        finally:
            path.unlink(missing_ok=True)
            if made:
                with suppress(OSError):
                    folder.rmdir()


class _Lease:
    """A lock in a bucket: a file for each contender, which it keeps rewriting.

    A file that stands still is a dead job's. Each job writes its own before it looks for others, so
    of two that start together at least one sees the other. That needs no conditional write, and no
    two clocks to agree.
    """

    def __init__(self, folder: "UPath", refusal: str) -> None:
        self.folder = folder
        self.refusal = refusal
        self.name = f"{LOCK}-{uuid.uuid4().hex}"
        self.renewed = time.time()  # unlike the monotonic clock, this runs while a laptop sleeps
        self.mutex = threading.Lock()
        self.released = threading.Event()

    @contextmanager
    def locked(self) -> Iterator[Confirm]:
        """Hold the lease, and renew it from a thread, for the length of a `with` block."""
        self._write()
        renewing = threading.Thread(target=self._keep_renewing, daemon=True)
        renewing.start()
        try:
            self._outwait_others()
            yield self._confirm
        finally:
            self.released.set()
            renewing.join()
            with suppress(Exception):  # it lapses by itself, and the job's own error matters more
                paths.remove(self.folder / self.name)

    def _outwait_others(self) -> None:
        """Wait until the other leases are gone or have lapsed. Refuse if one is renewed."""
        others = self._others()
        if others:
            say(f"{self.folder} is locked. Waiting {LAPSE_SECONDS} s to see if that job is alive.")
        deadline = time.monotonic() + LAPSE_SECONDS
        while others and time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 2)
            now = self._others()
            others = {name: checksum for name, checksum in others.items() if name in now}
            require(all(now[name] == checksum for name, checksum in others.items()), self.refusal)
        for name in others:
            paths.remove(self.folder / name)

    def _others(self) -> dict[str, str]:
        """Return the other leases' checksums, from one listing: a read could meet a rewrite."""
        checksum = paths.SERVICES[self.folder.protocol].checksum
        entries = []
        with suppress(FileNotFoundError):
            entries = self.folder.fs.ls(self.folder.path, detail=True)
        others = {}
        for entry in entries:
            name = entry["name"].rpartition("/")[2]
            if name.startswith(LOCK) and name != self.name:
                others[name] = entry[checksum]
        return others

    def _keep_renewing(self) -> None:
        while not self.released.wait(RENEW_SECONDS):
            with suppress(Exception):  # the next `_confirm` raises what is still wrong then
                self._confirm()
                with self.mutex:
                    self._write()

    def _confirm(self) -> None:
        """Raise if the lease was lost. After a pause it holds only if no other job came."""
        with self.mutex:
            if time.time() - self.renewed > LAPSE_SECONDS / 2:
                require(not self._others() and (self.folder / self.name).exists(), self.refusal)
                self._write()

    def _write(self) -> None:
        now = time.time()
        write_file(self.folder / self.name, repr(now).encode())
        self.renewed = now
