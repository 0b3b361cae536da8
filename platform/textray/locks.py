"""One job at a time in a folder. A lock does not outlive its job, however that ends."""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from textray import places
from textray.console import say
from textray.errors import TextrayError, require
from textray.places import Place
from textray.stored import write_file

if TYPE_CHECKING:
    from upath import UPath

LOCK = "_LOCK"
RENEW_SECONDS, LAPSE_SECONDS = 2, 15

# To be called before each write. It raises if the folder is no longer this job's.
Confirm = Callable[[], None]


def held(folder: Place, refusal: str) -> AbstractContextManager[Confirm]:
    if isinstance(folder, Path):
        return _flock(folder, refusal)
    return _Lease(folder, refusal).held()


@contextmanager
def _flock(folder: Path, refusal: str) -> Iterator[Confirm]:
    """The kernel releases it with the process. A folder that was made for it alone is removed."""
    path, made = folder / LOCK, not folder.exists()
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
    """A file for each contender, which it keeps rewriting. One that stands still is a dead job's.

    Each writes its own before it looks for others, so of two that start together at least one sees
    the other. That needs no conditional write, and no two clocks to agree.
    """

    def __init__(self, folder: "UPath", refusal: str) -> None:
        self.folder, self.refusal = folder, refusal
        self.name = f"{LOCK}-{uuid.uuid4().hex}"
        self.renewed = time.time()  # unlike the monotonic clock, this runs while a laptop sleeps
        self.mutex, self.released = threading.Lock(), threading.Event()

    @contextmanager
    def held(self) -> Iterator[Confirm]:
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
                places.remove(self.folder / self.name)

    def _outwait_others(self) -> None:
        if others := self._others():
            say(f"{self.folder} is locked. Waiting {LAPSE_SECONDS} s to see if that job is alive.")
        deadline = time.monotonic() + LAPSE_SECONDS
        while others and time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 2)
            now = self._others()
            require(all(now.get(name, beat) == beat for name, beat in others.items()), self.refusal)
            others = {name: beat for name, beat in others.items() if name in now}
        for name in others:
            places.remove(self.folder / name)

    def _others(self) -> dict[str, str]:
        """Each with its file's checksum, from one listing, since a read could meet a rewrite."""
        checksum = places.SERVICES[self.folder.protocol].checksum
        entries = []
        with suppress(FileNotFoundError):
            entries = self.folder.fs.ls(self.folder.path, detail=True)
        named = ((entry["name"].rpartition("/")[2], entry) for entry in entries)
        return {n: entry[checksum] for n, entry in named if n.startswith(LOCK) and n != self.name}

    def _keep_renewing(self) -> None:
        while not self.released.wait(RENEW_SECONDS):
            with suppress(Exception):  # the next `_confirm` raises what is still wrong then
                self._confirm()
                with self.mutex:
                    self._write()

    def _confirm(self) -> None:
        """After a pause, the lease holds only if nobody has removed it or is about to."""
        with self.mutex:
            if time.time() - self.renewed > LAPSE_SECONDS / 2:
                require(not self._others() and (self.folder / self.name).exists(), self.refusal)
                self._write()

    def _write(self) -> None:
        now = time.time()
        write_file(self.folder / self.name, repr(now).encode())
        self.renewed = now
