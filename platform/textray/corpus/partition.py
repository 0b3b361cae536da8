"""De-duplication, split and shuffle, by one hash partition on disk.

Each chunk is spilled in the order of its texts' hashes. A shard is one range of hashes, gathered
from every spill: so it holds all copies of its texts, and is an even sample of the whole corpus
however the input was sorted. Memory is one chunk or one shard.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from textray.corpus import labels
from textray.corpus.chunks import Chunk
from textray.stored import atomically
from textray.text.normalise import join

SHARD_BYTES = 64 * 2**20
HASHES = 2**64
VALIDATION_BELOW = HASHES // 10


def hashes(fields: pa.LargeListArray) -> np.ndarray:
    """Two 64-bit hashes of each text, blind to case and spacing: its `place` and its `lot`.

    Stored models rely on the lot to know their validation rows, so this may never change.
    """
    texts = join(fields).cast(pa.large_binary()).to_pylist()
    digests = (hashlib.blake2b(b" ".join(t.split()), digest_size=16).digest() for t in texts)
    return np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)


@dataclass(frozen=True)
class Spill:
    path: Path
    source: str
    labels: Counter[str]
    rejected: Counter[str]
    size: int
    lots: np.ndarray  # those low enough for validation


def spill(chunk: Chunk, folder: Path) -> Spill:
    """Write a chunk's usable records in order of place, and its rejects beside them."""
    usable = chunk.usable.select(["source", "row", "fields", "label"])
    place, lot = hashes(usable["fields"]).T
    usable = usable.append_column("place", pa.array(place)).append_column("lot", pa.array(lot))
    path = folder / f"{chunk.name}.arrow"
    with atomically(path) as draft, pa.ipc.new_file(draft, usable.schema) as writer:
        writer.write(usable.take(np.argsort(place, kind="stable")))

    if rejected := chunk.counts("error"):
        rejects = chunk.records.filter(chunk.records["error"].is_valid())
        pq.write_table(pa.table(rejects).select(["source", "row", "error"]), _rejects(path))
    size = usable["fields"].nbytes + 32 * len(usable)
    low = lot[lot < VALIDATION_BELOW]
    return Spill(path, chunk.source, chunk.counts("label"), rejected, size, low)


def save_rejects(spills: Sequence[Path], path: Path) -> None:
    if parts := [part for part in map(_rejects, spills) if part.exists()]:
        with pq.ParquetWriter(path, pq.read_schema(parts[0]), compression="zstd") as writer:
            for part in parts:
                with pq.ParquetFile(part) as rejects:
                    writer.write_table(rejects.read())


def _rejects(spill: Path) -> Path:
    return spill.with_suffix(".rejects")


@dataclass(frozen=True)
class Partition:
    spills: list[Path]
    test_spills: list[Path]
    classes: list[str]
    last_validation_lot: int
    shards: int
    out: Path


@dataclass(frozen=True)
class Shard:
    number: int
    rows: dict[str, int]  # by split
    duplicates: int
    in_test: int
    digest: bytes


def write_shard(number: int, partition: Partition) -> Shard:
    pool = _gather(partition.spills, number, partition)
    distinct = pool.take(_first_copies(pool))
    splits, unseen = {}, distinct
    if partition.test_spills:
        splits["test"] = _gather(partition.test_spills, number, partition)
        unseen = distinct.filter(~np.isin(distinct["place"], splits["test"]["place"]))
    held_out = unseen["lot"].to_numpy() <= partition.last_validation_lot
    splits = {"train": unseen.filter(~held_out), "validation": unseen.filter(held_out), **splits}

    digest = hashlib.sha256()
    for split, rows in splits.items():
        digest.update(rows["place"].to_numpy().tobytes())
        digest.update("\n".join([split, *rows["label"].to_pylist()]).encode())
        if len(rows):
            with atomically(partition.out / shard_name(split, number)) as draft:
                pq.write_table(rows.drop(["place", "lot"]), draft, compression="zstd")
    sizes = {split: len(rows) for split, rows in splits.items()}
    dropped = len(pool) - len(distinct), len(distinct) - len(unseen)
    return Shard(number, sizes, *dropped, digest.digest())


def shard_name(split: str, number: int) -> str:
    return f"{split}-{number:05}.parquet"


def _gather(spills: Sequence[Path], shard: int, partition: Partition) -> pa.Table:
    """The records whose place falls in this shard, in input order."""
    first = np.uint64(HASHES * shard // partition.shards)
    last = np.uint64(HASHES * (shard + 1) // partition.shards - 1)
    pieces = []
    for path in spills:
        with pa.memory_map(str(path)) as mapped:
            records = pa.ipc.open_file(mapped).get_batch(0)
            places = records["place"].to_numpy()
            mine = np.arange(places.searchsorted(first), places.searchsorted(last, "right"))
            pieces.append(records.take(mine))
    records = pa.concat_batches(pieces)
    label = labels.relabel(records["label"], labels.spelt_as(partition.classes))
    return pa.table(records.drop_columns("label").append_column("label", label))


def _first_copies(records: pa.Table) -> pa.Array:
    """The index of the first record of each text and label, in order of place."""
    keys = records.select(["place", "lot", "label"])
    indexed = keys.append_column("index", pa.array(np.arange(len(keys))))
    firsts = indexed.group_by(keys.column_names).aggregate([("index", "min")])
    return firsts.sort_by([("place", "ascending"), ("label", "ascending")])["index_min"]
