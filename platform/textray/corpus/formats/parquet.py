"""Parquet, the one format whose columns have types of their own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from textray.corpus.files import File
from textray.corpus.formats.table import BLOCK_ROWS, Table, seekable


@dataclass(frozen=True)
class Parquet(Table):
    """A Parquet file."""

    types: tuple[pa.DataType, ...] = ()

    format = "Parquet"

    @classmethod
    def probe(cls, file: File) -> Self:
        """Read the columns' names and types from the file's footer."""
        with seekable(file) as stream:
            schema = pq.read_schema(stream)
        return cls(file, tuple(schema.names), tuple(schema.types))

    def type(self, column: str) -> pa.DataType:
        return self.types[self.names.index(column)] if column in self.names else pa.string()

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with seekable(self.file) as stream:
            reader = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            for batch in reader.iter_batches(BLOCK_ROWS, columns=list(dict.fromkeys(columns))):
                values = [_unpacked(batch[name]) for name in columns]
                yield pa.record_batch([*values, pa.nulls(len(batch), "str")], [*columns, "error"])


def _unpacked(column: pa.Array) -> pa.Array:
    """Decode a dictionary column, or every block would carry its own copy of the dictionary."""
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
