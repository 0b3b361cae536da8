"""Arrow's own formats: the IPC file, which is also Feather, and the IPC stream."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from textray.corpus.files import File
from textray.corpus.formats.columnar import Columnar, gathered
from textray.corpus.formats.table import seekable

FILE_MARK = b"ARROW1"
STREAM_MARK = b"\xff\xff\xff\xff"


class Arrow(Columnar):
    """An Arrow file or stream. Hugging Face's `save_to_disk` writes the second kind."""

    format = "Arrow"

    @classmethod
    def _schema(cls, file: File) -> pa.Schema:
        with _opened(file) as (schema, _):
            return schema

    def _batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with _opened(self.file) as (_, batches):
            yield from gathered(batch.select(self._outer(columns)) for batch in batches)


@contextmanager
def _opened(file: File) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    with seekable(file) as stream:
        stream.seek(0)
        is_file = stream.read(len(FILE_MARK)) == FILE_MARK
        stream.seek(0)
        if is_file:
            reader = pa.ipc.open_file(stream)
            yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = pa.ipc.open_stream(stream)
            yield reader.schema, iter(reader)
