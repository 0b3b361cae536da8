"""What every format is to the rest of textray: a `Table` of named columns, read in two steps.

One process has to walk through a file, so `blocks` does no more than find the records. `parse` does
the rest, and runs on any worker.

The helpers that formats share are here too, such as finding the header in a CSV file or on a sheet.
"""

import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO, ClassVar, NamedTuple, Self

import pyarrow as pa

from textray.corpus.columns import name_key
from textray.corpus.files import MAX_RECORD, File
from textray.corpus.labels import tidy

BLOCK_ROWS = 512
EXCERPT = 200  # characters that are kept of a malformed record

SAMPLE_ROWS = 200  # read to tell a table's layout
HEADER_WITHIN = 20  # rows
ZHANG_NAMES = {2: ("text",), 3: ("title", "text"), 4: ("title", "text", "answer")}


class Malformed(NamedTuple):
    """A record that could not be parsed, with the reason and its text as it was written."""

    reason: str
    written: str = ""


Record = list[str | None] | Malformed


@dataclass(frozen=True)
class Table:
    """The base of every format: a file, and the names of its columns."""

    file: File
    names: tuple[str, ...] = ()  # of the columns that the file itself holds
    # The columns that its `key=value` folders add, each with its one value.
    partition: Mapping[str, str | None] = field(default_factory=dict, kw_only=True, hash=False)

    format: ClassVar[str]
    headerless: ClassVar[bool] = False  # the format says: first the label, then the texts

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of all its columns: the file's own, and then the partition's."""
        return tuple(dict.fromkeys([*self.names, *self.partition]))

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


def raw_blocks(blocks: Iterable[Iterable[str]]) -> Iterator[pa.RecordBatch]:
    """Yield blocks of records as they are written, in one column, for `parse` to take apart."""
    for block in blocks:
        records = list(block)
        if records:
            yield pa.record_batch({"written": pa.array(records, pa.string())})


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


class Row(NamedTuple):
    """One of a table's first rows, cut into cells."""

    cells: list[str]
    start: int  # the lines that it spans
    end: int


class Header(NamedTuple):
    """A table's column names, and where its records start."""

    names: tuple[str, ...]
    first_line: int  # of the records
    sample: int  # the one in which it was found
    zhang: bool = False  # there is none: each row is a class number and its texts
    names_a_text: bool = False


def find_header(samples: Sequence[list[Row]], text_names: Collection[str]) -> Header | None:
    """Find the header: the row that names a text column, or else the first full one.

    Each sample is one way to cut the same lines into cells, and has no blank rows.
    """
    ranked = [i for i, rows in enumerate(samples) if rows]
    ranked.sort(key=lambda i: -evenness(samples[i]))
    if not ranked:
        return None

    best = ranked[0]
    full = _full_rows(samples[best])
    if first := _first_of_zhang(samples[best], full):
        return Header(("label", *ZHANG_NAMES[len(first.cells)]), first.start, best, zhang=True)

    naming = [
        (row, i)
        for i in ranked
        for row in samples[i][:HEADER_WITHIN]
        if _names_a_text(row, samples[i], text_names)
    ]
    naming.sort(key=lambda found: len(found[0].cells) == 1)
    if naming:
        row, sample = naming[0]
    else:
        row = (full or samples[best])[0]
        sample = best
    width = max(i for i, cell in enumerate(row.cells, 1) if cell.strip())
    names = tuple(cell.strip() or f"column {i}" for i, cell in enumerate(row.cells[:width], 1))
    return Header(names, row.end, sample, names_a_text=bool(naming))


def to_records(
    rows: Iterable[list[str] | Malformed], names: Sequence[str], columns: Sequence[str], zhang: bool
) -> Iterator[Record]:
    """Turn the rows below the header into records of the columns asked for."""
    width = len(names)
    header_tail = list(names[1:])
    wanted = [names.index(name) for name in columns]
    for cells in rows:
        if isinstance(cells, Malformed):
            yield cells
        elif not cells or (width > 1 and not any(map(str.strip, cells))):
            continue
        elif width > 1 and cells[1:] == header_tail and cells[0].lstrip("\ufeff") == names[0]:
            continue  # the header again, where files were joined end to end
        elif len(cells) < width or any(map(str.strip, cells[width:])):
            yield Malformed("the wrong number of fields", " | ".join(cells))
        elif zhang:
            yield [cells[i].replace("\\n", "\n") for i in wanted]
        else:
            yield [cells[i] for i in wanted]


def evenness(rows: list[Row]) -> float:
    """Return the share of rows that have the usual number of columns."""
    width = _usual_width(rows)
    return sum(len(row.cells) == width > 1 for row in rows) / len(rows)


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in reversed(rows) if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def _full_rows(rows: list[Row]) -> list[Row]:
    """Return the rows of the table itself, without the titles above it."""
    width = _usual_width(rows)
    return [row for row in rows if len(row.cells) == width and sum(map(bool, row.cells)) > 1]


def _first_of_zhang(rows: list[Row], full: list[Row]) -> Row | None:
    """Return the first record, if most rows start with a class number and have no header above."""
    width = _usual_width(rows)
    numbered = [r for r in rows if len(r.cells) == width and (tidy(r.cells[0]) or "").isdecimal()]
    headed = bool(full) and full[0] not in numbered
    fits = width in ZHANG_NAMES and len(numbered) > len(rows) / 2 and not headed
    return numbered[0] if fits else None


def _names_a_text(row: Row, rows: list[Row], text_names: Collection[str]) -> bool:
    """Whether a row has the name of a text column.

    A word such as `question` may be a label instead, and then other rows have it too.
    """
    others = [other.cells for other in rows if other.cells != row.cells and len(other.cells) > 1]
    texts = [i for i, cell in enumerate(row.cells) if name_key(cell) in text_names]
    unique = (all(cells[i : i + 1] != [row.cells[i]] for cells in others) for i in texts)
    return bool(texts) and (row is rows[0] or any(unique))
