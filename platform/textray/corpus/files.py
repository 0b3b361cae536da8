"""An input file, which is unpacked and decoded as it is read."""

import codecs
import io
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self, TextIO

import pyarrow as pa

from textray.console import say
from textray.corpus import bad_bytes
from textray.errors import TextrayError
from textray.storage.paths import AnyPath, is_uri

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".lz4": "lz4"}
SHORT_TARS = {".tgz": ".tar.gz", ".tbz2": ".tar.bz2", ".txz": ".tar.xz"}
MAX_RECORD = 16 * 2**20  # characters
BLOCK = 2**18  # characters read at a time
HEAD = 2**16  # characters by which a format is told
REQUEST_BYTES = 2**21  # from a bucket
LINE_END = re.compile("\n")
FIRST_LINE_ENDS_IN_CR = re.compile(r"[^\r\n]*+\r++(?!\n)")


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
        except UnicodeError as error:  # as UTF-16 raises with no byte-order mark
            raise self.wrong_encoding(line=1) from error
        except (OSError, EOFError, lzma.LZMAError, pa.ArrowInvalid) as error:
            raise TextrayError(f"{self.name} is damaged or cannot be read: {error}") from error

    @contextmanager
    def text(self, errors: str = bad_bytes.HANDLER) -> Iterator[TextIO]:
        """Open the file as decoded text, with its line ends as they are and bad bytes marked."""
        with self.open() as stream:
            yield io.TextIOWrapper(stream, _codec(self.encoding), errors, newline="\n")

    def head(self) -> str:
        """Read enough to tell the format by. Bad bytes pass, as the format may set the encoding."""
        head = ""
        for piece in self._decoded():
            head += piece
            if len(head) >= HEAD:
                break
        return head[:HEAD].replace("\r\n", "\n")

    def pieces(self) -> Iterator[str]:
        """Yield the text a piece at a time, and refuse it once it shows another encoding."""
        tally = bad_bytes.Tally(is_named=self.encoding is not None)
        for number, piece in enumerate(self._decoded()):
            marked = tally.add(piece)
            if tally.is_wrong_encoding or (number == 0 and bad_bytes.UTF_16.match(piece[:200])):
                raise self.wrong_encoding(tally.first_bad or 1)
            yield marked

    def lines(self) -> Iterator[str]:
        """Yield each line of a file that must have no bad bytes at all, such as a list of names."""
        for line in chain.from_iterable(self.split()):
            if bad_bytes.MARK in line:
                raise self.wrong_encoding(bad_bytes.line_of(line))
            yield line

    def split(self, boundary: re.Pattern[str] = LINE_END) -> Iterator[list[str]]:
        """Yield the records between boundaries, some at a time. Blank space at the end is none."""
        rest = ""
        for piece in self.pieces():
            block = rest + piece
            if "\r" in block:
                block = block.replace("\r\n", "\n")
            body = block.rstrip()
            *records, last = boundary.split(body)
            rest = last + block[len(body) :]
            self.check_size(records[0] if records else rest)
            yield records
        if rest.strip():
            yield [rest.rstrip("\n")]

    def wrong_encoding(self, line: int) -> TextrayError:
        """Make the error for a file in another encoding, which first shows in this line."""
        with self.open() as stream:
            lines = io.TextIOWrapper(stream, "latin-1")  # which gives each byte as it is
            start = next(lines, "")
            bad = islice(chain([start], lines), line - 1, line + 20)
            advice = bad_bytes.advice(start.encode("latin-1"), "".join(bad).encode("latin-1"))
        return TextrayError(
            f"{self.name} is not {self.encoding or 'utf-8'} text: line {line:,} is the first that "
            f"cannot be decoded. {advice}"
        )

    def warn_if_garbled(self) -> None:
        """Warn if `--encoding` names another encoding for a file that is plainly UTF-8."""
        if _codec(self.encoding) != "utf-8-sig":
            with self.open() as stream:
                is_utf_8 = bad_bytes.is_mostly_utf_8(stream.read(HEAD).splitlines())
            if is_utf_8:
                garbles = f"--encoding {self.encoding} garbles it"
                say(f"{self.name} is UTF-8 text, and {garbles}. Leave that flag out.", "yellow")

    def check_size(self, record: str) -> None:
        """Refuse a record of over MAX_RECORD characters."""
        if len(record) > MAX_RECORD:  # `require` would format its message for every line
            raise TextrayError(
                f"{self.name} has a record of over {MAX_RECORD:,} characters, "
                "which is the limit for one record."
            )

    def _decoded(self) -> Iterator[str]:
        """Yield the text in pieces. A lone CR becomes LF only if the file ends its lines so."""
        with self.text() as text:
            start = text.read(max(BLOCK, HEAD))
            first = (start[at : at + BLOCK] for at in range(0, len(start), BLOCK))
            pieces = chain(first, iter(partial(text.read, BLOCK), ""))
            if _ends_lines_with_cr(start):
                newlines = io.IncrementalNewlineDecoder(None, translate=True)
                pieces = chain(map(newlines.decode, pieces))
            yield from pieces

    def _open_packed(self) -> Any:
        if isinstance(self.path, Path):
            return pa.OSFile(str(self.path))
        return self.path.open("rb", REQUEST_BYTES)

    def _unpack(self, packed: Any) -> Any:
        if self.compression == "xz":
            return lzma.open(packed)
        return pa.input_stream(packed, self.compression)


def _ends_lines_with_cr(start: str) -> bool:
    """Whether a text's first line and most others end in a lone CR, as on old Macs."""
    if not FIRST_LINE_ENDS_IN_CR.match(start) or (len(start) < HEAD and start.endswith("\n")):
        return False
    unquoted = re.sub('"[^"]*"', "", start)  # a spreadsheet keeps the LF inside a cell
    return any(text.count("\r") > 2 * text.count("\n") for text in (start, unquoted))


def _codec(encoding: str | None) -> str:
    try:
        codec = codecs.lookup(encoding or "utf-8").name
    except LookupError:
        raise TextrayError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from None
    return "utf-8-sig" if codec == "utf-8" else codec
