"""Any input as fixed, numbered chunks of records, the same on every run.

A chunk travels as it was cut from its file, and is parsed and cleaned by the worker that first
looks at its `records`. So one large file keeps many cores busy.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import pyarrow as pa

from textray.corpus import records
from textray.corpus.records import KEPT, RECORDS
from textray.corpus.sources import Source
from textray.errors import require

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
        return records.standardise(self.source, self.block, self.first_row)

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
    for block in filter(len, source.table.blocks(records.columns_to_read(source))):
        if rows >= min(FIRST_ROWS << (number // DOUBLE_EVERY), MOST_ROWS) or size >= MOST_BYTES:
            yield Chunk(source, file, number, first_row, pa.concat_batches(pending), last=False)
            pending, number, first_row, rows, size = [], number + 1, first_row + rows, 0, 0
        pending.append(block)
        rows, size = rows + len(block), size + block.nbytes
    if rows:
        yield Chunk(source, file, number, first_row, pa.concat_batches(pending), last=True)


@dataclass(frozen=True)
class Remainder:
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


def whole(sources: Iterable[Source]) -> list[Remainder]:
    return [Remainder(source, number) for number, source in enumerate(sources)]
