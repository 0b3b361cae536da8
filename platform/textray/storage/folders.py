"""The folders that a job writes, its `--out` and its scratch space, and their locks.

A folder has one job at a time. A lock does not outlive its job, however that ends.

A result that replaces another is written to the subfolder `_NEW`, and swapped in once it is whole.
It stays whole there until the swap has ended, so the next job can finish a swap that was cut short.
"""

import fcntl
import hashlib
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

from textray.console import say
from textray.errors import TextrayError, WriteFailure, require
from textray.storage import paths, stamps
from textray.storage.exchange import exchange
from textray.storage.paths import DRAFT, STARTED, AnyPath, has_format_version, write_file

if TYPE_CHECKING:
    from upath import UPath

LOCK = "_LOCK"
NEW = "_NEW"
RENEW_SECONDS = 2  # between the rewrites of a lease in a bucket
LAPSE_SECONDS = 15  # a lease that stands still for so long is a dead job's

# To be called before each write. It raises if the folder is no longer this job's.
Confirm = Callable[[], None]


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
    suffix: str = ""  # which those files have in a replacement, to hide from `**/*.parquet`
    is_replacement: bool = False

    @contextmanager
    def locked(self) -> Iterator[Confirm]:
        """Lock the folder and tidy up after a killed job. Refuse one with anyone else's files."""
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
            if isinstance(self.folder, Path):
                paths.remove_folder(_stand_in_for(self.folder))
            if self.replacement.is_sealed():
                self.swap()
            yield confirm

    @property
    def replacement(self) -> Self:
        """The place for a result that is to replace this one."""
        return replace(self, folder=self.folder / NEW, is_replacement=True)

    def path(self, name: str) -> AnyPath:
        """Return the path of the file that has this name in the finished result."""
        return self.folder / (name + self.suffix if self.is_replacement else name)

    def is_sealed(self) -> bool:
        """Whether the folder holds a finished result."""
        return has_format_version(self.folder / self.seal)

    def has_files(self) -> bool:
        """Whether the folder holds any file that matches `files`."""
        return bool(self.result_names(paths.names_in(self.folder)))

    def result_names(self, names: Iterable[str]) -> list[str]:
        """Pick the names that match `files`, and return them as the finished result has them."""
        plain = (name.removesuffix(self.suffix) if self.is_replacement else name for name in names)
        return sorted(name for name in plain if re.fullmatch(self.files, name))

    def clear(self) -> None:
        """Remove the earlier result.

        An empty `_STARTED` comes first, so that what a crash leaves is ours, and not whole.
        """
        write_file(self.folder / STARTED, b"")
        paths.remove(self.folder / self.seal)
        paths.sync(self.folder)
        with ThreadPoolExecutor(paths.REQUESTS) as executor:
            names = self.result_names(paths.names_in(self.folder))
            list(executor.map(paths.remove, map(self.path, names)))

    @contextmanager
    def rewritten(self, confirm: Confirm) -> Iterator[AnyPath]:
        """Give an empty folder for a result, seal included, which then replaces any earlier one."""
        target = self.replacement if self.is_sealed() else self
        target.clear()
        try:
            yield target.folder
        except BaseException:
            with suppress(Exception):  # or a bucket that is down would hide the job's own error
                confirm()
                if target.is_replacement:
                    self.drop_replacement()
                elif not self.has_files():  # a mistake in the input leaves nothing behind
                    paths.remove(self.folder / STARTED)
            raise
        if target.is_replacement:
            self.swap()
        else:
            paths.remove(self.folder / STARTED)

    def swap(self) -> None:
        """Put the sealed replacement in the place of the earlier result.

        On a disk, a folder of links to the new files stands in at this path meanwhile, so the path
        shows a whole result at every moment. The folder itself then comes back, with its owner and
        for any shell that is in it. Where there can be no stand-in, as in a bucket, the folder has
        no seal while its files are mixed.
        """
        if isinstance(self.folder, Path) and (aside := self._step_aside(self.folder)):
            replace(self, folder=aside)._refill()
            exchange(aside, self.folder)
            paths.sync(self.folder.parent)
            paths.remove_folder(aside)
        else:
            self._refill()

    def drop_replacement(self) -> None:
        """Remove the replacement, if any. Its marks go first, so a remnant passes for nothing."""
        paths.remove(self.replacement.folder / STARTED)
        paths.remove(self.replacement.folder / self.seal)
        paths.sync(self.replacement.folder)
        paths.remove_folder(self.replacement.folder)

    def _step_aside(self, folder: Path) -> Path | None:
        """Exchange the folder for a stand-in, and return its new path, or None if that fails."""
        aside = _stand_in_for(folder)
        ours = self._ours(paths.names_in(folder))
        try:
            shutil.copytree(  # the lock, and the user's hidden files
                folder,
                aside,
                symlinks=True,
                ignore=lambda parent, _: ours if Path(parent) == folder else (),
                copy_function=os.link,
            )
            self.replacement._copy_to(aside)
            exchange(aside, folder)
        except (OSError, WriteFailure):
            paths.remove_folder(aside)
            return None
        paths.sync(folder.parent)
        return aside

    def _refill(self) -> None:
        self.clear()
        self.replacement._copy_to(self.folder)
        paths.remove(self.folder / STARTED)
        self.drop_replacement()

    def _copy_to(self, folder: AnyPath) -> None:
        """Copy the result to another folder, its seal last."""
        names = self.result_names(paths.names_in(self.folder))
        with ThreadPoolExecutor(paths.REQUESTS) as executor:
            list(executor.map(lambda name: paths.copy(self.path(name), folder / name), names))
        paths.sync(folder)
        write_file(folder / self.seal, (self.folder / self.seal).read_bytes())

    def _ours(self, names: set[str]) -> set[str]:
        if not (STARTED in names or self.is_sealed()):
            return set()
        pattern = "|".join([re.escape(self.seal), STARTED, NEW, self.files])
        return {name for name in names if re.fullmatch(pattern, name)}


@contextmanager
def scratch[P: AnyPath](root: P, locked: AnyPath) -> Iterator[P]:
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


def _stand_in_for(folder: Path) -> Path:
    return folder.parent / f".{folder.name}.textray-swap"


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
        return {
            name: stamp.modified
            for name, stamp in stamps.in_folder(self.folder).items()
            if name.startswith(LOCK) and name != self.name
        }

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
