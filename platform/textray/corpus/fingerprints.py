"""Telling whether an input file has changed since a job first saw it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from textray.corpus import archives
from textray.corpus.files import File
from textray.storage import paths


@dataclass(frozen=True)
class FileFingerprint:
    """What a file was when a job began, so that a later run can tell whether it changed."""

    name: str
    location: str
    bytes: int
    modified: str  # while this is the same, the content need not be read again
    digest: str

    @classmethod
    def of(cls, file: File) -> Self:
        """Take a file's fingerprint. On a disk, that reads all of it."""
        size, modified = _size_and_modified(file)
        return cls(file.name, file.location, size, modified, _digest(file))

    def fits(self, file: File) -> bool:
        """Whether a file has this content, even if it was touched or copied anew."""
        size, modified = _size_and_modified(file)
        return size == self.bytes and (modified == self.modified or _digest(file) == self.digest)

    def difference(self) -> str | None:
        """Describe how the file at this location has changed, for use inside an error message."""
        file = archives.locate(self.name, self.location)
        return Inventory([file] if file.path.is_file() else []).difference([self])


class Inventory:
    """The files that are there now. One is known by its location or, if it moved, by its name."""

    def __init__(self, files: Iterable[File]) -> None:
        self.by_location = {file.location: file for file in files}
        self.by_name = {file.name: file for file in self.by_location.values()}

    def find(self, fingerprint: FileFingerprint) -> File | None:
        """Return the file that a fingerprint was taken of, if it is still there."""
        return self.by_location.get(fingerprint.location) or self.by_name.get(fingerprint.name)

    def difference(self, fingerprints: Iterable[FileFingerprint]) -> str | None:
        """Describe the first changed or missing file, for use inside an error message."""
        for fingerprint in fingerprints:
            file = self.find(fingerprint)
            if not file:
                return f"{fingerprint.name} is no longer among the inputs"
            if not fingerprint.fits(file):
                return f"{fingerprint.name} has changed"
        return None


def _size_and_modified(file: File) -> tuple[int, str]:
    if isinstance(file.path, Path):
        status = file.path.stat()  # `cp -p` keeps the first of these times, but not the second
        return status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}"
    entry = file.path.fs.info(file.path.path)
    return entry["size"], str(entry[paths.SERVICES[file.path.protocol].checksum])


def _digest(file: File) -> str:
    if not isinstance(file.path, Path):
        _, checksum = _size_and_modified(file)
        return checksum
    with file.path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
