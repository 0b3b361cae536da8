"""Excel workbooks. A sheet is read as the CSV that it would be saved as."""

import warnings
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa

from textray.corpus.files import File
from textray.corpus.formats import table
from textray.corpus.formats.table import SAMPLE_ROWS, Row, Table, parsed_blocks, seekable
from textray.errors import TextrayError


@dataclass(frozen=True)
class Sheet(Table):
    """One sheet of a workbook."""

    title: str = ""
    first_row: int = 0  # of the records

    format = "Excel"

    @classmethod
    def probe(cls, file: File, text_names: Collection[str]) -> list["Sheet"]:
        """Return the visible sheets whose header names a text, or else the first with any cells."""
        with _opened(file) as book:
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            headers = {s.title: table.find_header([_sample(s)], text_names) for s in visible}
        filled = [(title, found) for title, found in headers.items() if found]
        with_text = [(title, found) for title, found in filled if found.names_a_text]
        sheets = []
        for title, found in with_text or filled[:1]:
            kind = ZhangSheet if found.zhang else cls
            sheets.append(kind(file, found.names, title=title, first_row=found.first_line))
        if len(filled) > 1:
            return [replace(s, file=replace(file, name=f"{file.name}/{s.title}")) for s in sheets]
        return sheets or [cls(file)]

    @property
    def sheet(self) -> str:
        return self.title

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        width = len(self.names)
        with _opened(self.file) as book:
            rows = islice(_rows(book[self.title]), self.first_row, None)
            cut = ((cells + [""] * width)[:width] for cells in rows)  # a note aside is no field
            records = table.to_records(cut, self.names, columns, self.headerless)
            yield from parsed_blocks(records, columns)


class ZhangSheet(Sheet):
    """A sheet in Zhang's layout: no header, a class number and then the texts."""

    headerless = True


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
