"""Reading a prepared corpus's shards, so that a damaged one is named with the way out.

A shard that was cut short has no footer, and other damage fails the CRC of a page.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from textray.corpus.formats.parquet import Parquet
from textray.corpus.formats.table import BLOCK_ROWS
from textray.errors import TextrayError
from textray.storage import paths
from textray.storage.paths import AnyPath


class ShardTable(Parquet):
    """A shard, as the input of a model."""

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        table = read_columns(self.file.path, columns)
        for batch in table.to_batches(BLOCK_ROWS):
            yield batch.append_column("error", pa.nulls(len(batch), "str"))


def read_columns(path: AnyPath, columns: Sequence[str] | None = None) -> pa.Table:
    """Read some columns of a shard, or all."""
    content = pa.BufferReader(path.read_bytes())
    with _naming_damage(path), pq.ParquetFile(content, page_checksum_verification=True) as shard:
        return shard.read(columns)


def check_shards(shards: Iterable[AnyPath]) -> None:
    """Refuse a shard that was cut short, before any work. Only the footers are read."""

    def check(path: AnyPath) -> None:
        with path.open("rb") as stream, _naming_damage(path):
            pq.read_metadata(stream)

    with ThreadPoolExecutor(paths.REQUESTS) as executor:
        list(executor.map(check, shards))


@contextmanager
def _naming_damage(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:  # Arrow raises both for bad bytes
        raise TextrayError(
            f"{path} is damaged: {error}\nCopy the corpus again, or prepare it with --overwrite."
        ) from error
