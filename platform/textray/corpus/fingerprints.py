"""Telling whether an input file has changed since a job first saw it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from textray.corpus import archives
from textray.corpus.files import File
from textray.storage import stamps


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
        size, modified = stamps.of(file.path)
        return cls(file.name, file.location, size, modified, _digest(file))

    def renewed(self, file: File) -> Self | None:
        """Return it with a file's present place and time, or None if the content is another."""
        size, modified = stamps.of(file.path)
        if size == self.bytes and (modified == self.modified or _digest(file) == self.digest):
            return replace(self, location=file.location, modified=modified)
        return None

    def difference(self) -> str | None:
        """Describe how the file at this location has changed, for use inside an error message."""
        file = archives.locate(self.name, self.location)
        return Inventory([file] if file.path.is_file() else []).difference([self])


class Inventory:
    """The files that are there now. One is known by its location or, if it moved, by its name."""

    def __init__(self, files: Iterable[File]) -> None:
        self.by_location = {file.location: file for file in files}
        self.by_name = {file.name: file for file in self.by_location.values()}
        # For each fingerprint that `difference` passed, one that will pass with no reading.
        self.renewed: dict[FileFingerprint, FileFingerprint] = {}

    def find(self, fingerprint: FileFingerprint) -> File | None:
        """Return the file that a fingerprint was taken of, if it is still there."""
        return self.by_location.get(fingerprint.location) or self.by_name.get(fingerprint.name)

    def difference(self, fingerprints: Iterable[FileFingerprint]) -> str | None:
        """Describe the first changed or missing file, for use inside an error message."""
        for fingerprint in fingerprints:
            file = self.find(fingerprint)
            if not file:
                return f"{fingerprint.name} is no longer among the inputs"
            renewed = fingerprint.renewed(file)
            if not renewed:
                return f"{fingerprint.name} has changed"
            self.renewed[fingerprint] = renewed
        return None


def _digest(file: File) -> str:
    if not isinstance(file.path, Path):
        return stamps.of(file.path).modified
    with file.path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
