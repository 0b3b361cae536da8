"""What every format is to the rest of textray: named columns, read in two steps.

One process has to walk through a file, so `blocks` does no more than find the records. `parse`
does the rest, and runs on any worker.
"""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, ClassVar, NamedTuple, Self

import pyarrow as pa

from textray.corpus.files import MAX_RECORD, File

BLOCK_ROWS = 512
EXCERPT = 200  # characters


class Malformed(NamedTuple):
    reason: str
    written: str = ""


Record = list[str | None] | Malformed


@dataclass(frozen=True)
class Table:
    file: File
    names: tuple[str, ...] = ()

    format: ClassVar[str]
    headerless: ClassVar[bool] = False  # the format says: first the label, then the texts

    @property
    def sheet(self) -> str:
        """Which of its file's tables it is."""
        return ""

    @property
    def identity(self) -> tuple[str, str]:
        return self.file.location, self.sheet

    def files(self) -> Iterator[File]:
        yield self.file

    def only(self, files: Sequence[File]) -> Self:
        """The table that some of its `files` make."""
        return self

    @property
    def class_names(self) -> tuple[str, ...]:
        """What the labels 1, 2 and so on stand for."""
        return ()

    def type(self, column: str) -> pa.DataType:
        return pa.string()

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The records in order, one a row, in whatever form `parse` takes."""
        raise NotImplementedError

    def parse(self, block: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        """The columns asked for, and a last one that says why a record is malformed."""
        return block


def parsed(records: Iterable[Record], columns: Sequence[str]) -> pa.RecordBatch:
    """Turn records into columns. A malformed one leaves its start in the first, to be shown."""
    blanks = [None] * (len(columns) - 1)
    rows = [
        (r.written[:EXCERPT], *blanks, r.reason) if isinstance(r, Malformed) else (*r, None)
        for r in records
    ]
    arrays = [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]
    return pa.record_batch(arrays, [*columns, "error"])


def parsed_blocks(records: Iterable[Record], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """For a format in which finding a record is parsing it."""
    pending: list[Record] = []
    size = 0
    for record in records:
        pending.append(record)
        size += sum(map(len, filter(None, record)))
        if len(pending) == BLOCK_ROWS or size > MAX_RECORD:
            yield parsed(pending, columns)
            pending, size = [], 0
    if pending:
        yield parsed(pending, columns)


def raw_blocks(blocks: Iterable[Iterable[str]]) -> Iterator[pa.RecordBatch]:
    """Records as they are written, in one column."""
    for block in blocks:
        if records := list(block):
            yield pa.record_batch({"written": pa.array(records, pa.string())})


def not_blank(records: Iterable[str]) -> Iterator[str]:
    return (record for record in records if record and not record.isspace())


@contextmanager
def seekable(file: File) -> Iterator[BinaryIO]:
    """Parquet and workbooks are read from their end, so a compressed one is unpacked to disk."""
    with file.open() as stream:
        if not file.compression:
            yield stream
            return
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(stream, unpacked)
            yield unpacked
