"""Parquet files."""

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from textray.corpus.files import File
from textray.corpus.formats.columnar import BLOCK_BYTES, Columnar, gathered
from textray.corpus.formats.table import BLOCK_ROWS, seekable

READ_BYTES = 2**28  # the most that one read may decode from a dictionary


class Parquet(Columnar):
    """A Parquet file."""

    format = "Parquet"

    @classmethod
    def _schema(cls, file: File) -> pa.Schema:
        with seekable(file) as stream:
            return _reader(stream).schema_arrow

    def _batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with seekable(self.file) as stream:
            reader = _reader(stream)
            rows = _rows_at_a_time(stream, reader.metadata, columns)
            batches = reader.iter_batches(rows, columns=columns)
            yield from batches if rows == BLOCK_ROWS else gathered(batches)


def _reader(stream: BinaryIO, **options: object) -> pq.ParquetFile:
    # As nanoseconds, Spark's INT96 would wrap outside 1677 to 2262, and Spark refuses that type.
    return pq.ParquetFile(
        stream, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us", **options
    )


def _rows_at_a_time(stream: BinaryIO, footer: pq.FileMetaData, columns: list[str]) -> int:
    """Choose how many rows to decode at once: a block's worth, or fewer if the texts are long."""
    prefixes = tuple(f"{name}." for name in columns)
    leaves = [
        leaf
        for leaf in range(footer.num_columns)
        if f"{footer.schema.column(leaf).path}.".startswith(prefixes)
    ]
    rows = BLOCK_ROWS
    for number in range(footer.num_row_groups):
        group = footer.row_group(number)
        for column in map(group.column, leaves):
            size = column.total_uncompressed_size
            rows = min(rows, BLOCK_BYTES * max(group.num_rows, 1) // max(size, 1))
            # A long text that is stored once for many rows does not show in the size.
            has_texts = column.has_dictionary_page and column.physical_type == "BYTE_ARRAY"
            if has_texts and size * min(rows, group.num_rows) > READ_BYTES:
                longest = _longest_in_dictionary(stream, footer, number, column.path_in_schema)
                rows = min(rows, BLOCK_BYTES // max(longest, 1))
    return 2 ** (max(rows, 1).bit_length() - 1)  # which divides a block


def _longest_in_dictionary(stream: BinaryIO, footer: pq.FileMetaData, group: int, leaf: str) -> int:
    reader = _reader(stream, metadata=footer, read_dictionary=[leaf])
    values = next(reader.iter_batches(1, row_groups=[group], columns=[leaf]))[0]
    while pa.types.is_nested(values.type):
        values = values.field(0) if pa.types.is_struct(values.type) else values.values
    if not pa.types.is_dictionary(values.type):
        return 0
    return pc.max(pc.binary_length(values.dictionary)).as_py() or 0
