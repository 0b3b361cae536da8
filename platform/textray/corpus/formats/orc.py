"""ORC files, as Hive and Spark write them."""

from collections.abc import Iterator

import pyarrow as pa

from textray.corpus.files import File
from textray.corpus.formats.columnar import Columnar
from textray.corpus.formats.table import seekable


class Orc(Columnar):
    """An ORC file, which is read a stripe at a time."""

    format = "ORC"

    @classmethod
    def _schema(cls, file: File) -> pa.Schema:
        from pyarrow import orc

        with seekable(file) as stream:
            return orc.ORCFile(stream).schema

    def _batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        from pyarrow import orc

        with seekable(self.file) as stream:
            reader = orc.ORCFile(stream)
            for stripe in range(reader.nstripes):
                yield reader.read_stripe(stripe, self._outer(columns))
