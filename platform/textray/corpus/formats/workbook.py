"""Excel workbooks. A sheet is read as the CSV that it would be saved as."""

import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa

from textray.console import say
from textray.corpus.columns import Hints
from textray.corpus.files import File
from textray.corpus.formats.header import SAMPLE_ROWS, Row, as_zhang, find_header
from textray.corpus.formats.table import (
    Record,
    Table,
    is_filler,
    parsed_blocks,
    seekable,
    unescape_zhang,
)
from textray.errors import TextrayError


@dataclass(frozen=True)
class Sheet(Table):
    """One sheet of a workbook."""

    title: str = ""
    first_row: int = 0  # of the records

    format = "Excel"

    @classmethod
    def probe(cls, file: File, hints: Hints) -> list["Sheet"]:
        """Return the visible sheets whose header names a text, or else the first with any cells."""
        with _opened(file) as book:
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            samples = {sheet.title: _sample(sheet) for sheet in visible}
        filled = [(title, find_header(rows, hints)) for title, rows in samples.items() if rows]
        with_text = [(title, found) for title, found in filled if found.names_a_text]
        sheets = []
        for title, found in with_text or filled[:1]:
            found.check_certain(file.name)
            kind = cls if found.is_written else UnnamedSheet
            if zhang := as_zhang(found):
                kind, found = ZhangSheet, zhang
            sheets.append(kind(file, found.names, title=title, first_row=found.start))
        if unread := [title for title, _ in filled if title not in (s.title for s in sheets)]:
            say(f"Passing over sheets of {file.name} that name no text: {', '.join(unread)}.")
        if len(filled) > 1:
            return [replace(s, file=replace(file, name=f"{file.name}/{s.title}")) for s in sheets]
        return sheets or [cls(file)]

    @property
    def sheet(self) -> str:
        return self.title

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return parsed_blocks(self._records(columns), columns)

    def _records(self, columns: Sequence[str]) -> Iterator[Record]:
        width = len(self.names)
        wanted = [self.names.index(name) for name in columns]
        header = () if self.headerless or self.unnamed else self.names
        with _opened(self.file) as book:
            for row in islice(_rows(book[self.title]), self.first_row, None):
                cells = (row + [""] * width)[:width]  # a note aside is no field
                self.file.check_size("".join(cells))
                if width == 1 or not is_filler(cells, header, width):
                    yield [cells[i] for i in wanted]


class UnnamedSheet(Sheet):
    """A sheet with no header. Its columns go by their numbers."""

    unnamed = True


class ZhangSheet(Sheet):
    """A sheet in Zhang's layout: no header, a class number and then the texts."""

    headerless = True

    def parse(self, block: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        return unescape_zhang(block)


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it would not save again
    try:
        with (
            seekable(file) as stream,
            closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book,
        ):
            yield book
    except (BadZipFile, zlib.error, KeyError, SyntaxError) as error:
        raise TextrayError(f"{file.name} is damaged, or is no Excel workbook: {error}") from error


def _rows(sheet: Any) -> Iterator[list[str]]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some programs record too small a size, which would cut rows off
    for values in sheet.iter_rows(values_only=True):
        cells = ("" if value is None else unescape(str(value)) for value in values)
        yield [cell.encode(errors="replace").decode() for cell in cells]  # `_xD83D_` is no text


def _sample(sheet: Any) -> list[Row]:
    rows = list(islice(_rows(sheet), SAMPLE_ROWS))
    width = max(map(len, rows), default=0)
    return [
        Row(cells + [""] * (width - len(cells)), number, number + 1)
        for number, cells in enumerate(rows)
        if any(map(str.strip, cells))
    ]
