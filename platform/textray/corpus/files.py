"""One input file, unpacked and decoded as it is read.

What the input files were when a job began, so that a later run can tell whether they changed.
"""

import codecs
import hashlib
import io
import lzma
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TextIO

import pyarrow as pa

from textray.errors import TextrayError
from textray.storage import paths
from textray.storage.paths import AnyPath

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
MAX_RECORD = 16 * 2**20  # characters
BLOCK = 2**18  # characters read at a time
REQUEST_BYTES = 2**21  # from a bucket
LINE_END = re.compile("\n")


@dataclass(frozen=True)
class File:
    name: str  # as the user wrote it, for messages and the `source` column
    path: AnyPath  # absolute, for workers in other directories
    encoding: str | None = None  # UTF-8 unless the user or the format says otherwise

    @property
    def location(self) -> str:
        """The same for every way to name this file."""
        return str(self.path.resolve())

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(self.path.suffix.lower())

    @property
    def suffix(self) -> str:
        """`.csv` for reviews.CSV.gz."""
        return Path(self.path.stem if self.compression else self.path.name).suffix.lower()

    def child(self, name: str) -> Self:
        path = self.path / name
        written = Path(self.name, name) if isinstance(path, Path) else path
        return replace(self, name=str(written), path=path)

    def children(self) -> list[Self]:
        return [self.child(name) for name in sorted(child.name for child in self.path.iterdir())]

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The bytes. Whatever goes wrong in reading them names the file."""
        try:
            with (
                pa.OSFile(str(self.path))
                if isinstance(self.path, Path)
                else self.path.open("rb", REQUEST_BYTES) as packed,
                lzma.open(packed)
                if self.compression == "xz"
                else pa.input_stream(packed, self.compression) as stream,
            ):
                yield stream
        except UnicodeError as error:
            raise TextrayError(
                f"{self.name} is not {self.encoding or 'utf-8'} text. Name its encoding, for "
                "example --encoding cp1252 or --encoding utf-16."
            ) from error
        except (OSError, EOFError, lzma.LZMAError, pa.ArrowInvalid) as error:
            raise TextrayError(f"{self.name} is damaged or cannot be read: {error}") from error

    @contextmanager
    def text(self, errors: str = "strict") -> Iterator[TextIO]:
        with self.open() as stream:
            yield io.TextIOWrapper(stream, _codec(self.encoding), errors)

    def head(self) -> str:
        """Enough to tell the format by, which may be what tells the encoding."""
        with self.text(errors="replace") as text:
            return text.read(2**16)

    def lines(self) -> Iterator[str]:
        with self.text() as text:
            while line := text.readline(MAX_RECORD + 1):
                self.check_size(line)
                yield line

    def split(self, boundary: re.Pattern[str] = LINE_END) -> Iterator[list[str]]:
        """The text between boundaries, some records at a time. Blank space at the end is none."""
        rest = ""
        with self.text() as text:
            while more := text.read(BLOCK):
                block = rest + more
                body = block.rstrip()
                *records, last = boundary.split(body)
                rest = last + block[len(body) :]
                self.check_size(records[0] if records else rest)
                yield records
        if rest.strip():
            yield [rest.rstrip("\n")]

    def check_size(self, record: str) -> None:
        if len(record) > MAX_RECORD:  # `require` would format its message for every line
            raise TextrayError(
                f"{self.name} has a record of over {MAX_RECORD:,} characters, "
                "which is the limit for one record."
            )


def _codec(encoding: str | None) -> str:
    try:
        codec = codecs.lookup(encoding or "utf-8").name
    except LookupError:
        raise TextrayError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from None
    return "utf-8-sig" if codec == "utf-8" else codec


@dataclass(frozen=True)
class FileFingerprint:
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
        file = File(self.name, paths.locate(self.location))
        return Inventory([file] if file.path.is_file() else []).difference([self])


class Inventory:
    """The files that are there now. One is known by its location or, if it moved, by its name."""

    def __init__(self, files: Iterable[File]) -> None:
        self.by_location = {file.location: file for file in files}
        self.by_name = {file.name: file for file in self.by_location.values()}

    def find(self, stamp: FileFingerprint) -> File | None:
        return self.by_location.get(stamp.location) or self.by_name.get(stamp.name)

    def difference(self, stamps: Iterable[FileFingerprint]) -> str | None:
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
    return entry["size"], str(entry[paths.SERVICES[file.path.protocol].checksum])


def _digest(file: File) -> str:
    if not isinstance(file.path, Path):
        return _look(file)[1]
    with file.path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
