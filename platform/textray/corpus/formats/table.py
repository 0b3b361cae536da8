"""What every format is to the rest of textray: a `Table` of named columns, read in two steps.

One process has to walk through a file, so `blocks` does no more than find the records. `parse` does
the rest, and runs on any worker.

The helpers that formats share are here too.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO, ClassVar, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from textray.corpus import bad_bytes
from textray.corpus.columns import Hints, unnamed
from textray.corpus.content import NEARLY_ALL, Content
from textray.corpus.files import MAX_RECORD, File
from textray.corpus.labels import tidy

BLOCK_ROWS = 512
EXCERPT = 200  # characters that are kept of a malformed record

# What makes a column of a plain file its labels.
FEWEST_LABELLED = 4  # lines
MOST_SEEN_ONCE = 0.1  # the share of lines whose value no other has


class Malformed(NamedTuple):
    """A record that could not be parsed, with the reason and its text as it was written."""

    reason: str
    written: str = ""

    @property
    def excerpt(self) -> str:
        """The start of its text, fit to be shown."""
        return bad_bytes.shown(self.written)[:EXCERPT]


Record = Sequence[str | None] | Malformed
Written = str | Malformed  # a record that is found, and not yet parsed


@dataclass(frozen=True)
class Table:
    """The base of every format: a file, and the names of its columns."""

    file: File
    names: tuple[str, ...] = ()  # of the columns that the file itself holds
    # The columns that its `key=value` folders add, each with its one value.
    partition: Mapping[str, str | None] = field(default_factory=dict, kw_only=True, hash=False)

    format: ClassVar[str]
    headerless: ClassVar[bool] = False  # the format says: first the label, then the texts
    unnamed: ClassVar[bool] = False  # it has no header, and nothing says which column is which

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of all its columns: the file's own, and then the partition's."""
        return (*self.names, *(name for name in self.partition if name not in self.names))

    def find_late(self, name: str) -> str | None:
        """Look past the first records for a column, in a format where one may start anywhere."""
        return None

    @property
    def sheet(self) -> str:
        """The name that tells it from its file's other tables, if the format has several."""
        return ""

    @property
    def identity(self) -> tuple[str, str]:
        """A key that is the same however the table was named."""
        return self.file.location, self.sheet

    def files(self) -> Iterator[File]:
        """Yield the files that it reads."""
        yield self.file

    def only(self, files: Sequence[File]) -> Self:
        """Return the table that some of its `files` make."""
        return self

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names that the labels 1, 2 and so on stand for, if any."""
        return ()

    def numbered_classes(self, column: str) -> tuple[str, ...]:
        """Return the names that the file gives to a column's values 0, 1 and so on, if any."""
        return ()

    def type(self, column: str) -> pa.DataType:
        """Return a column's Arrow type."""
        return pa.string()

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield the records in order, one a row, in whatever form `parse` takes."""
        raise NotImplementedError

    def parse(self, block: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        """Return the columns asked for, and a last one that says why a record is malformed."""
        return block

    def read(
        self, block: pa.RecordBatch, columns: Sequence[str]
    ) -> tuple[dict[str, pa.Array], pa.Array]:
        """Parse a block. Return its columns by name, with the partition's, and its errors."""
        *values, errors = self.parse(block, columns).columns
        constants = {
            name: pa.repeat(pa.scalar(value, "str"), len(block))
            for name, value in self.partition.items()
        }
        return constants | dict(zip(columns, values, strict=True)), errors


def parsed(records: Sequence[Record], columns: Sequence[str]) -> pa.RecordBatch:
    """Turn records into columns. A malformed one leaves its start in the first, to be shown."""
    blanks = [None] * (len(columns) - 1)
    rows = [
        (r.excerpt, *blanks, r.reason) if isinstance(r, Malformed) else (*r, None) for r in records
    ]
    try:
        arrays = [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]
    except UnicodeEncodeError:
        return parsed(list(map(_unless_undecodable, records)), columns)
    return pa.record_batch(arrays, [*columns, "error"])


def parsed_blocks(records: Iterable[Record], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Group records into parsed blocks, for a format in which finding a record is parsing it."""
    pending: list[Record] = []
    size = 0
    for record in records:
        pending.append(record)
        size += sum(map(len, filter(None, record)))
        if len(pending) == BLOCK_ROWS or size > MAX_RECORD:
            yield parsed(pending, columns)
            pending = []
            size = 0
    if pending:
        yield parsed(pending, columns)


def in_blocks(found: Iterable[list[Written]]) -> Iterator[list[Written]]:
    """Regroup records into blocks of BLOCK_ROWS, or of fewer if they are very long."""
    pending: list[Written] = []
    for records in found:
        pending += records
        whole = len(pending) - len(pending) % BLOCK_ROWS
        for start in range(0, whole, BLOCK_ROWS):
            yield pending[start : start + BLOCK_ROWS]
        del pending[:whole]
        if sum(map(len, pending)) > MAX_RECORD:
            yield pending
            pending = []
    yield pending


def raw_blocks(blocks: Iterable[Iterable[Written]]) -> Iterator[pa.RecordBatch]:
    """Yield blocks of records as they are written, for `parse` to take apart.

    A second column has the reason of each record that is already known to be malformed.
    """
    for block in filter(None, map(list, blocks)):
        try:
            written = pa.array(block, pa.string())
        except (UnicodeEncodeError, pa.ArrowTypeError):
            records = [each if isinstance(each, Malformed) else [each] for each in block]
            yield parsed(records, ["written"])
        else:
            yield pa.record_batch([written, pa.nulls(len(block), "str")], ["written", "error"])


def parse_each(
    block: pa.RecordBatch, columns: Sequence[str], parse: Callable[[str], Record]
) -> pa.RecordBatch:
    """Parse a block of `raw_blocks`, one record at a time."""
    written, errors = (column.to_pylist() for column in block.columns)
    pairs = zip(written, errors, strict=True)
    return parsed([Malformed(why, text) if why else parse(text) for text, why in pairs], columns)


def _unless_undecodable(record: Record) -> Record:
    if isinstance(record, Malformed):
        return record
    marked = [cell for cell in record if cell and bad_bytes.MARK in cell]
    return Malformed(bad_bytes.REASON, marked[0]) if marked else record


def not_blank(records: Iterable[str]) -> Iterator[str]:
    """Leave out the records that are empty or all space."""
    return (record for record in records if record and not record.isspace())


@contextmanager
def seekable(file: File) -> Iterator[BinaryIO]:
    """Open a file for seeking, which Parquet and workbooks need. A compressed one goes to disk."""
    with file.open() as stream:
        if not file.compression:
            yield stream
            return
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(stream, unpacked)
            yield unpacked


def is_filler(cells: Sequence[str], header: Sequence[str], width: int) -> bool:
    """Whether a row is no record: it is empty, or is the header again, as in joined files."""
    if width == 1:
        return cells == [""]
    trimmed = [cell.strip().lstrip("\ufeff") for cell in cells]
    is_header = len(trimmed) >= len(header) > 0 and all(
        cell == name or (not cell and name == unnamed(number))
        for number, (cell, name) in enumerate(zip(trimmed, header, strict=False), 1)
    )
    return is_header or not any(trimmed)


def holds_labels(content: Content, hints: Hints) -> bool:
    """Whether a column of a file that may be plain text holds labels, and so makes it a table.

    Where no labels are wanted, they must be the model's own.
    """
    if len(content.values) < FEWEST_LABELLED:
        return False
    if not hints.labelled:
        known = sum((tidy(value) or "").casefold() in hints.classes for value in content.values)
        return known >= NEARLY_ALL * len(content.values)
    is_closed = content.repeats and content.share_seen_once <= MOST_SEEN_ONCE
    return is_closed and not content.is_prose


def unescape_zhang(block: pa.RecordBatch) -> pa.RecordBatch:
    """Turn `\\n` into a line break, which is the one escape in Zhang's format."""
    *values, errors = block.columns
    unescaped = [pc.replace_substring(column, "\\n", "\n") for column in values]
    return pa.record_batch([*unescaped, errors], block.column_names)
