"""Why a record is left out, and how many of those show that a file was misread.

The one schema that every format becomes: clean text, a label, and why a record is rejected.

Any input as fixed, numbered chunks of records, the same on every run.

A chunk travels as it was cut from its file, and is parsed and cleaned by the worker that first
looks at its `records`. So one large file keeps many cores busy.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.console import counted
from textray.corpus import amazon, labels
from textray.corpus.formats.plain import Documents
from textray.corpus.sources import Source
from textray.errors import TextrayError, require
from textray.text.normalise import FIELDS, NO_TEXT, lengths, missing_text, normalise

NO_LABEL = "no label"
NEUTRAL, TOO_SHORT, TOO_LONG = "3 stars", "too short a text", "too long a text"
UNWANTED = (NEUTRAL, TOO_SHORT, TOO_LONG)  # by the user's own choice

MOST_REJECTED = 0.5
FEW = 10  # malformed records, which say nothing about a file however small it is


def check_rejects(file: str, usable: int, rejected: Counter[str], max_errors: float) -> None:
    faults = Counter({reason: n for reason, n in rejected.items() if reason not in UNWANTED})
    records, advice = usable + rejected.total(), "`textray inspect` shows examples"
    require(
        faults.total() <= max(MOST_REJECTED, max_errors) * records,
        f"Most of {file} is unusable ({counted(faults)}), so it was probably misread. "
        f"Check --text and --label, or remove those rows: {advice}.",
    )
    malformed = faults.total() - faults[NO_TEXT] - faults[NO_LABEL]
    require(
        malformed <= max(max_errors * records, FEW),
        f"{malformed:,} of the {records:,} records in {file} are malformed ({counted(faults)}), "
        f"so the rest may be no fair sample. Mend the file ({advice}), or raise max_errors "
        f"from {max_errors} with --set.",
    )


RECORDS = pa.schema(
    {
        "source": pa.string(),
        "row": pa.int64(),
        "fields": FIELDS,
        "label": pa.string(),
        "error": pa.string(),
        "star_title": pa.bool_(),  # it had one, which is blanked
    }
)

KEPT = "kept:"  # before a kept column's name, which may be one of those above


def columns_to_read(source: Source) -> list[str]:
    own_file = "source" if isinstance(source.table, Documents) else None
    names = (*source.text, source.label, *(name for name, _ in source.keep), own_file)
    return list(dict.fromkeys(filter(None, names)))


def standardise(source: Source, block: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
    names, rows = columns_to_read(source), len(block)
    *values, malformed = source.table.parse(block, names).columns
    columns = dict(zip(names, values, strict=True))
    try:
        fields, star_title = _fields(source, columns)
        label = _label(source, columns[source.label]) if source.label else pa.nulls(rows, "str")
        kept = [columns.get(name, pa.nulls(rows)).cast(field.type) for name, field in source.keep]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise TextrayError(f"{source.name} has a column that is not text: {error}") from error

    if isinstance(source.table, Documents):
        place = columns["source"], np.zeros(rows, np.int64)
    else:
        place = pa.repeat(source.name, rows), np.arange(first_row, first_row + rows)
    reason = pc.coalesce(malformed, missing_text(fields), *_unwanted(source, fields, label))
    return pa.RecordBatch.from_arrays(
        [*place, fields, label, reason, star_title, *kept],
        schema=pa.schema([*RECORDS, *(f.with_name(KEPT + f.name) for _, f in source.keep)]),
    )


def _fields(source: Source, columns: dict[str, pa.Array]) -> tuple[pa.Array, pa.BooleanArray]:
    star_title = pa.repeat(False, len(first := columns[source.text[0]]))
    if first.type == FIELDS:  # a prepared shard
        return first.cast(FIELDS), star_title
    texts = {name: _as_text(columns[name]) for name in source.text}
    for name in texts if source.amazon else ():
        texts[name], automatic = amazon.blank_star_titles(name, texts[name])
        star_title = pc.or_(star_title, automatic)
    return normalise(list(texts.values())), star_title


def _label(source: Source, column: pa.Array) -> pa.Array:
    def rename(written: str) -> str | None:
        label = labels.named(labels.tidy(written), source.class_names, source.name)
        return amazon.polarity(label, source.name) if label and source.task == "polarity" else label

    return labels.relabel(_as_text(column), rename)


def _unwanted(source: Source, fields: pa.LargeListArray, label: pa.Array) -> list[pa.Array]:
    """An `error` column for each rule, in order of precedence."""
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


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.string())


# Chunks start small, so that a short file reaches every worker, and double up to a size
# at which 34 million rows make about a thousand Parquet parts.
FIRST_ROWS, MOST_ROWS, DOUBLE_EVERY = 1024, 32_768, 8
MOST_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Chunk:
    source: Source
    file: int
    number: int
    first_row: int
    block: pa.RecordBatch
    last: bool

    def __len__(self) -> int:
        return len(self.block)

    @property
    def name(self) -> str:
        return f"{self.file:05}-{self.number:06}"

    def first(self, rows: int) -> Self:
        return replace(self, block=self.block[:rows])

    @cached_property
    def records(self) -> pa.RecordBatch:
        """RECORDS, then the source's kept columns."""
        return standardise(self.source, self.block, self.first_row)

    @cached_property
    def usable(self) -> pa.RecordBatch:
        error = self.records["error"]
        return (
            self.records if error.null_count == len(error) else self.records.filter(error.is_null())
        )

    @property
    def rejected(self) -> pa.RecordBatch:
        return self.records.filter(self.records["error"].is_valid())

    @property
    def kept(self) -> dict[str, pa.Array]:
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
        return self.records["star_title"].true_count

    def counts(self, column: str) -> Counter[str]:
        """How often each value occurs: of `error` in all records, of others in the usable ones."""
        values = (self.records if column == "error" else self.usable)[column].drop_null()
        return Counter({c["values"]: c["counts"] for c in values.value_counts().to_pylist()})


def read(source: Source, file: int = 0) -> Iterator[Chunk]:
    pending: list[pa.RecordBatch] = []
    number = first_row = rows = size = 0
    for block in filter(len, source.table.blocks(columns_to_read(source))):
        if rows >= min(FIRST_ROWS << (number // DOUBLE_EVERY), MOST_ROWS) or size >= MOST_BYTES:
            yield Chunk(source, file, number, first_row, pa.concat_batches(pending), last=False)
            pending, number, first_row, rows, size = [], number + 1, first_row + rows, 0, 0
        pending.append(block)
        rows, size = rows + len(block), size + block.nbytes
    if rows:
        yield Chunk(source, file, number, first_row, pa.concat_batches(pending), last=True)


@dataclass(frozen=True)
class PendingChunks:
    """The chunks of a source that are still to do. The others are cut, but go no further."""

    source: Source
    file: int
    done: Mapping[int, range] = field(default_factory=dict)  # the rows of each

    def __iter__(self) -> Iterator[Chunk]:
        for chunk in read(self.source, self.file):
            if chunk.number not in self.done:
                yield chunk
            else:
                require(
                    self.done[chunk.number] == range(chunk.first_row, chunk.first_row + len(chunk)),
                    f"{self.source.name} was begun by a textray that cut it otherwise. "
                    "Finish with that version, or pass --overwrite.",
                )


def whole(sources: Iterable[Source]) -> list[PendingChunks]:
    return [PendingChunks(source, number) for number, source in enumerate(sources)]
