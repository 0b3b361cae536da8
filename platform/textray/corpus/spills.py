"""The first half of one hash partition on disk: each chunk, in the order of its texts' hashes.

A range of hashes, gathered from every spill, then holds all copies of its texts, and is an even
sample of the whole corpus however the input was sorted. Memory is one chunk or one range.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from textray.corpus import hashes
from textray.corpus.chunks import Chunk
from textray.corpus.hashes import HASHES
from textray.places import Place
from textray.stored import atomically

VALIDATION_BELOW = HASHES // 10
KEYS = ["place", "lot", "label"]
STORED = ["source", "row", "fields", "label"]
SPILLED = [*STORED, "place", "lot"]


def hashed(records: pa.RecordBatch) -> pa.RecordBatch:
    place, lot = hashes.of(records["fields"]).T
    return records.append_column("place", pa.array(place)).append_column("lot", pa.array(lot))


def first_copies(records: pa.Table) -> np.ndarray:
    """The index of the first record of each text and label, in order of place."""
    indexed = records.select(KEYS).append_column("index", pa.array(np.arange(len(records))))
    firsts = indexed.group_by(KEYS, use_threads=False).aggregate([("index", "min")])
    return firsts.sort_by([("place", "ascending"), ("label", "ascending")])["index_min"].to_numpy()


@dataclass(frozen=True)
class Spill:
    path: Path
    source: str
    labels: Counter[str]
    rejected: Counter[str]
    star_titles: int
    duplicates: int
    size: int
    lots: np.ndarray  # those low enough for validation


def write(chunk: Chunk, folder: Path, distinct: bool) -> Spill:
    """Spill a chunk's usable records, and its rejects beside them.

    Copies that meet here already are dropped here, so that no one text can swell a shard.
    """
    usable = hashed(chunk.usable.select(STORED))
    place, lot = usable["place"].to_numpy(), usable["lot"].to_numpy()
    order = first_copies(pa.table(usable)) if distinct else np.argsort(place, kind="stable")
    path = folder / f"{chunk.name}.arrow"
    _save(usable.take(order), path)

    if rejected := chunk.counts("error"):
        with atomically(_rejects(path), durable=False) as stream:
            pq.write_table(pa.table(chunk.rejected).select(["source", "row", "error"]), stream)
    return Spill(
        path=path,
        source=chunk.source.name,
        labels=chunk.counts("label"),
        rejected=rejected,
        star_titles=chunk.star_titles,
        duplicates=len(usable) - len(order),
        size=usable["fields"].nbytes + 32 * len(usable),
        lots=lot[lot < VALIDATION_BELOW],
    )


def gather(spills: Sequence[Path], part: int, parts: int, columns: Sequence[str]) -> pa.RecordBatch:
    """The records whose place falls in one of some equal ranges, the earliest copy first."""
    first, last = np.uint64(HASHES * part // parts), np.uint64(HASHES * (part + 1) // parts - 1)
    pieces = []
    for path in spills:
        with pa.memory_map(str(path)) as mapped:
            records = pa.ipc.open_file(mapped).get_batch(0)
            places = records["place"].to_numpy()
            start, end = places.searchsorted(first), places.searchsorted(last, "right")
            pieces.append(pa.concat_batches([records.select(columns)[start:end]]))  # a copy
    return pa.concat_batches(pieces)


def recut(spills: Sequence[Path], parts: int) -> list[Path]:
    """The same records, as one spill for each of some equal ranges."""
    paths = [spills[0].with_suffix(f".{part}.arrow") for part in range(parts)]
    for part, path in enumerate(paths):
        records = gather(spills, part, parts, SPILLED)
        _save(records.take(np.argsort(records["place"].to_numpy(), kind="stable")), path)
    return paths


def save_rejects(spills: Sequence[Path], path: Place) -> None:
    if parts := [part for part in map(_rejects, spills) if part.exists()]:
        with (
            atomically(path) as stream,
            pq.ParquetWriter(stream, pq.read_schema(parts[0]), compression="zstd") as writer,
        ):
            for part in parts:
                with pq.ParquetFile(part) as rejects:
                    writer.write_table(rejects.read())


def _save(records: pa.RecordBatch, path: Path) -> None:
    with (
        atomically(path, durable=False) as stream,
        pa.ipc.new_file(stream, records.schema) as writer,
    ):
        writer.write(records)


def _rejects(spill: Path) -> Path:
    return spill.with_suffix(".rejects")
