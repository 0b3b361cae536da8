"""Parquet, the one format whose columns have types of their own."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from textray.corpus.files import BATCH_ROWS, Batch, File


@dataclass(frozen=True)
class Parquet:
    file: File
    schema: pa.Schema

    @classmethod
    def probe(cls, file: File) -> Self:
        with _seekable(file) as stream:
            return cls(file, pq.read_schema(stream) if stream.size() else pa.schema([]))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.schema.names)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        with _seekable(self.file) as stream:
            reader = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            for batch in reader.iter_batches(BATCH_ROWS, columns=list(dict.fromkeys(columns))):
                yield Batch([batch[name] for name in columns], pa.nulls(len(batch), pa.string()))


@contextmanager
def _seekable(file: File) -> Iterator[pa.NativeFile]:
    """Parquet is read from its end, so a gzipped file is unzipped to disk first."""
    with file.open() as stream:
        if stream.seekable():
            yield stream
        else:
            with tempfile.TemporaryFile() as unzipped:
                shutil.copyfileobj(stream, unzipped)
                yield pa.PythonFile(unzipped, mode="r")
