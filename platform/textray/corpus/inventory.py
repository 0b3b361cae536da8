"""What the input files were when a job began, so that a later run can tell whether they changed."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from textray import places
from textray.corpus.files import File


@dataclass(frozen=True)
class Stamp:
    name: str
    location: str
    bytes: int
    modified: str  # while this is the same, the content need not be read again
    digest: str

    @classmethod
    def of(cls, file: File) -> Self:
        size, modified = _look(file)
        return cls(file.name, file.location, size, modified, _digest(file))

    def fits(self, file: File) -> bool:
        """A file that was only touched, or copied anew, still does."""
        size, modified = _look(file)
        return size == self.bytes and (modified == self.modified or _digest(file) == self.digest)

    def difference(self) -> str | None:
        """How the file at its location differs now, as a clause."""
        file = File(self.name, places.locate(self.location))
        return Inventory([file] if file.path.is_file() else []).difference([self])


class Inventory:
    """The files that are there now. One is known by its location or, if it moved, by its name."""

    def __init__(self, files: Iterable[File]) -> None:
        self.by_location = {file.location: file for file in files}
        self.by_name = {file.name: file for file in self.by_location.values()}

    def find(self, stamp: Stamp) -> File | None:
        return self.by_location.get(stamp.location) or self.by_name.get(stamp.name)

    def difference(self, stamps: Iterable[Stamp]) -> str | None:
        """The first, as a clause."""
        for stamp in stamps:
            if not (file := self.find(stamp)):
                return f"{stamp.name} is no longer among the inputs"
            if not stamp.fits(file):
                return f"{stamp.name} has changed"
        return None


def _look(file: File) -> tuple[int, str]:
    if isinstance(file.path, Path):
        status = file.path.stat()  # `cp -p` keeps the first of these times, but not the second
        return status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}"
    entry = file.path.fs.info(file.path.path)
    return entry["size"], str(entry[places.SERVICES[file.path.protocol].checksum])


def _digest(file: File) -> str:
    if not isinstance(file.path, Path):
        return _look(file)[1]
    with file.path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
