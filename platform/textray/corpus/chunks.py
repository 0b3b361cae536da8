"""Any input as fixed, numbered chunks of records, the same on every run.

Every format becomes one schema, RECORDS: clean text, a label, and why a record is rejected.

A chunk travels as it was cut from its file, and is parsed and cleaned by the worker that first
looks at its `records`. So one large file keeps many cores busy.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.corpus import amazon, labels
from textray.corpus.formats.documents import Documents
from textray.corpus.label_forms import SEVERAL, UNREADABLE, Unreadable
from textray.corpus.sample import as_text
from textray.corpus.sources import Source
from textray.errors import TextrayError
from textray.text.normalise import FIELDS, lengths, missing_text, normalise

# Why a record is rejected, beside the reasons that each format gives.
NO_LABEL = "no label"
NEUTRAL = "3 stars"
TOO_SHORT = "too short a text"
TOO_LONG = "too long a text"
UNWANTED = (NEUTRAL, TOO_SHORT, TOO_LONG)  # by the user's own choice

RECORDS = pa.schema(
    {
        "source": pa.string(),
        "row": pa.int64(),
        "fields": FIELDS,
        "label": pa.string(),
        "error": pa.string(),
        "blanked": pa.bool_(),  # whether the reader blanked one of its fields
    }
)
KEPT = "kept:"  # before a kept column's name, which may be one of those above

# Chunks start small, so that a short file reaches every worker, and double up to a size
# at which 34 million rows make about a thousand Parquet parts.
FIRST_ROWS = 1024
MOST_ROWS = 32_768
DOUBLE_EVERY = 8  # chunks
MOST_BYTES = 32 * 2**20


def columns_to_read(source: Source) -> list[str]:
    """List the columns that a source needs from its file, each once."""
    own_file = "source" if isinstance(source.table, Documents) else None
    names = (*source.text, source.label, *(name for name, _ in source.keep), own_file)
    table = source.table
    in_folders = set(table.partition) - set(table.names)
    return [name for name in dict.fromkeys(names) if name and name not in in_folders]


def standardise(source: Source, block: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
    """Parse and clean a block, and return it as RECORDS, followed by the kept columns."""
    names = columns_to_read(source)
    rows = len(block)
    columns, malformed = source.table.read(block, names)
    try:
        fields, blanked = _fields(source, columns)
        label, odd_label = _label(source, columns[source.label] if source.label else pa.nulls(rows))
        kept = [columns.get(name, pa.nulls(rows)).cast(field.type) for name, field in source.keep]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise TextrayError(f"{source.name} has a column that is not text: {error}") from error

    if isinstance(source.table, Documents):
        file_names = columns["source"]
        row_numbers = np.zeros(rows, np.int64)
    else:
        file_names = pa.repeat(source.name, rows)
        row_numbers = np.arange(first_row, first_row + rows)
    reason = pc.coalesce(
        malformed, missing_text(fields), odd_label, *_unwanted(source, fields, label)
    )
    kept_schema = [field.with_name(KEPT + field.name) for _, field in source.keep]
    return pa.RecordBatch.from_arrays(
        [file_names, row_numbers, fields, label, reason, blanked, *kept],
        schema=pa.schema([*RECORDS, *kept_schema]),
    )


@dataclass(frozen=True)
class Chunk:
    """Consecutive records of one file: the unit of work that a worker gets."""

    source: Source
    file: int  # the source's number among the job's inputs
    number: int  # within that file
    first_row: int
    block: pa.RecordBatch
    last: bool  # whether it ends its file

    def __len__(self) -> int:
        return len(self.block)

    @property
    def name(self) -> str:
        """A name for the chunk's files, which sorts in the order of the input."""
        return f"{self.file:05}-{self.number:06}"

    def first(self, rows: int) -> Self:
        """Return the chunk cut down to its first rows."""
        return replace(self, block=self.block[:rows])

    @cached_property
    def records(self) -> pa.RecordBatch:
        """All its records, parsed and cleaned: RECORDS, then the source's kept columns."""
        return standardise(self.source, self.block, self.first_row)

    @cached_property
    def usable(self) -> pa.RecordBatch:
        """The records that have no error."""
        error = self.records["error"]
        if error.null_count == len(error):
            return self.records
        return self.records.filter(error.is_null())

    @property
    def rejected(self) -> pa.RecordBatch:
        """The records that have an error."""
        return self.records.filter(self.records["error"].is_valid())

    @property
    def kept(self) -> dict[str, pa.Array]:
        """The columns that the source carries along to the output, by their names there."""
        extra = range(len(RECORDS), self.records.num_columns)
        return {self.records.field(i).name.removeprefix(KEPT): self.records[i] for i in extra}

    @property
    def traced(self) -> pa.RecordBatch:
        """The usable records. Those of a prepared shard name the file and row they came from."""
        names = ["source", "row", "fields", "label"]
        own = [KEPT + name if name in self.kept else name for name in names]
        return self.usable.select(own).rename_columns(names)

    @property
    def star_titles(self) -> int:
        """The number of records in which the reader blanked a field."""
        return self.records["blanked"].true_count

    def counts(self, column: str) -> Counter[str]:
        """Count a column's values: of `error` in all records, of others in the usable ones."""
        values = (self.records if column == "error" else self.usable)[column].drop_null()
        return Counter({c["values"]: c["counts"] for c in values.value_counts().to_pylist()})


def read(source: Source, file: int = 0) -> Iterator[Chunk]:
    """Cut a source into chunks. `file` is its number among the job's inputs."""
    pending: list[pa.RecordBatch] = []
    number = first_row = rows = size = 0
    for block in filter(len, source.table.blocks(columns_to_read(source))):
        full = min(FIRST_ROWS << (number // DOUBLE_EVERY), MOST_ROWS)
        if rows >= full or size >= MOST_BYTES:
            yield Chunk(source, file, number, first_row, pa.concat_batches(pending), last=False)
            number += 1
            first_row += rows
            pending = []
            rows = size = 0
        pending.append(block)
        rows += len(block)
        size += block.nbytes
    if rows:
        yield Chunk(source, file, number, first_row, pa.concat_batches(pending), last=True)


@dataclass(frozen=True)
class PendingChunks:
    """The chunks of a source that are still to do, which a worker cuts when it iterates."""

    source: Source
    file: int

    def __iter__(self) -> Iterator[Chunk]:
        return read(self.source, self.file)


def whole(sources: Iterable[Source]) -> list[PendingChunks]:
    """Number the sources, with every chunk of each still to do."""
    return [PendingChunks(source, number) for number, source in enumerate(sources)]


def _fields(source: Source, columns: dict[str, pa.Array]) -> tuple[pa.Array, pa.BooleanArray]:
    """Return the `fields` and `blanked` columns."""
    first = columns[source.text[0]]
    blanked = pa.repeat(False, len(first))
    if first.type == FIELDS:  # a prepared shard
        return first.cast(FIELDS), blanked
    names = list(dict.fromkeys(source.text))
    texts = [as_text(columns[name]) for name in names]
    if source.amazon:
        texts, blanked = amazon.blank_titles(names, texts)
    return normalise(texts), blanked


def _label(source: Source, column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the `label` column, and an `error` column for cells that hold no single label."""
    encoded = as_text(column).dictionary_encode()
    outcomes = [_read_label(source, cell) for cell in encoded.dictionary.to_pylist()]
    label = pa.array([label for label, _ in outcomes], pa.string())
    error = pa.array([error for _, error in outcomes], pa.string())
    return label.take(encoded.indices), error.take(encoded.indices)


def _read_label(source: Source, cell: str) -> tuple[str | None, str | None]:
    """Return a cell's label, or else the reason why it has more or other than one."""
    try:
        found = set(map(labels.tidy, source.label_form.labels(cell))) - {None}
    except Unreadable:
        return None, UNREADABLE
    if len(found) != 1:
        return None, SEVERAL if found else None
    label = labels.numbered(found.pop(), source.numbered_classes)
    label = labels.named(label, source.class_names, source.name)
    if label and source.task == "polarity":
        label = amazon.polarity(label, source.name)
    return label, None


def _unwanted(source: Source, fields: pa.LargeListArray, label: pa.Array) -> list[pa.Array]:
    """Return an `error` column for each rule, in order of precedence."""
    rules = {}
    if source.label:
        rules[NO_LABEL] = label.is_null()
    if source.task == "polarity":
        rules[NEUTRAL] = pc.equal(label, amazon.NEUTRAL)
    if source.min_length:
        rules[TOO_SHORT] = lengths(fields) < source.min_length
    if source.max_length:
        rules[TOO_LONG] = lengths(fields) > source.max_length
    return [pc.if_else(broken, why, pa.scalar(None, "str")) for why, broken in rules.items()]
