"""An input file, which is unpacked and decoded as it is read."""

import codecs
import io
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TextIO

import pyarrow as pa

from textray.errors import TextrayError
from textray.storage.paths import AnyPath, is_uri

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".lz4": "lz4"}
SHORT_TARS = {".tgz": ".tar.gz", ".tbz2": ".tar.bz2", ".txz": ".tar.xz"}
MAX_RECORD = 16 * 2**20  # characters
BLOCK = 2**18  # characters read at a time
REQUEST_BYTES = 2**21  # from a bucket
LINE_END = re.compile("\n")


@dataclass(frozen=True)
class File:
    """One input file or folder. A file is unpacked and decoded as it is read."""

    name: str  # as the user wrote it, for messages and the `source` column
    path: AnyPath  # absolute, for workers in other directories
    encoding: str | None = None  # UTF-8 unless the user or the format says otherwise
    # The archive that it came from, if any, and the folder into which that was unpacked.
    unpacked_from: "tuple[File, Path] | None" = None

    @property
    def location(self) -> str:
        """The resolved path, which is the same for every way to name this file."""
        resolved = str(self.path.resolve())
        if self.unpacked_from:
            archive, folder = self.unpacked_from
            return resolved.replace(str(folder), archive.location, 1)
        return resolved

    @property
    def compression(self) -> str | None:
        """The codec that the file's name shows, if any."""
        last = self.path.suffix.lower()
        return COMPRESSIONS.get(SHORT_TARS.get(last, last).removeprefix(".tar"))

    @property
    def suffix(self) -> str:
        """The format's suffix in lower case: `.csv` for reviews.CSV.gz."""
        if self.path.suffix.lower() in SHORT_TARS:
            return ".tar"
        return Path(self.path.stem if self.compression else self.path.name).suffix.lower()

    def child(self, name: str) -> Self:
        """Return the file of that name in this folder."""
        path = self.path / name
        if self.unpacked_from and is_uri(self.name):
            return replace(self, name=f"{self.name}/{name}", path=path)
        written = Path(self.name, name) if isinstance(path, Path) else path
        return replace(self, name=str(written), path=path)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Open the unpacked bytes. Whatever goes wrong in reading them names the file."""
        try:
            with self._open_packed() as packed, self._unpack(packed) as stream:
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
        """Open the file as decoded text."""
        with self.open() as stream:
            yield io.TextIOWrapper(stream, _codec(self.encoding), errors)

    def head(self) -> str:
        """Read enough to tell the format by. Bad bytes pass, as the format may set the encoding."""
        with self.text(errors="replace") as text:
            return text.read(2**16)

    def lines(self) -> Iterator[str]:
        """Yield each line, with its line end."""
        with self.text() as text:
            while line := text.readline(MAX_RECORD + 1):
                self.check_size(line)
                yield line

    def split(self, boundary: re.Pattern[str] = LINE_END) -> Iterator[list[str]]:
        """Yield the records between boundaries, some at a time. Blank space at the end is none."""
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
        """Refuse a record of over MAX_RECORD characters."""
        if len(record) > MAX_RECORD:  # `require` would format its message for every line
            raise TextrayError(
                f"{self.name} has a record of over {MAX_RECORD:,} characters, "
                "which is the limit for one record."
            )

    def _open_packed(self) -> Any:
        if isinstance(self.path, Path):
            return pa.OSFile(str(self.path))
        return self.path.open("rb", REQUEST_BYTES)

    def _unpack(self, packed: Any) -> Any:
        if self.compression == "xz":
            return lzma.open(packed)
        return pa.input_stream(packed, self.compression)


def _codec(encoding: str | None) -> str:
    try:
        codec = codecs.lookup(encoding or "utf-8").name
    except LookupError:
        raise TextrayError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from None
    return "utf-8-sig" if codec == "utf-8" else codec
