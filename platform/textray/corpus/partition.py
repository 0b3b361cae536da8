"""The first half of one hash partition on disk: each chunk, in the order of its texts' hashes.

A range of hashes, gathered from every spill, then holds all copies of its texts, and is an even
sample of the whole corpus however the input was sorted. Memory is one chunk or one range.

The second half of the hash partition: a range of hashes becomes one shard of each split.

All copies of a text meet in one range, so de-duplication, sampling and the split look no further.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from textray.corpus import hashes, labels
from textray.corpus.chunks import Chunk
from textray.corpus.hashes import HASHES
from textray.errors import require
from textray.storage.paths import AnyPath, atomically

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


def write_spill(chunk: Chunk, folder: Path, distinct: bool) -> Spill:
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


def recut_spills(spills: Sequence[Path], parts: int) -> list[Path]:
    """The same records, as one spill for each of some equal ranges."""
    paths = [spills[0].with_suffix(f".{part}.arrow") for part in range(parts)]
    for part, path in enumerate(paths):
        records = gather(spills, part, parts, SPILLED)
        _save(records.take(np.argsort(records["place"].to_numpy(), kind="stable")), path)
    return paths


def save_rejects(spills: Sequence[Path], path: AnyPath) -> None:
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


SHARD_BYTES = 64 * 2**20
MOST_DIRECT = 300  # shards; near here, recutting the spills costs as much as it saves


@dataclass(frozen=True)
class Partition:
    spills: list[list[Path]]  # those of each of some equal ranges of places
    test_spills: list[Path]
    classes: list[str]
    last_validation_lot: int
    shards: int
    out: AnyPath
    quotas: dict[str, np.ndarray] = field(default_factory=dict)  # by split: [shard, class]


@dataclass(frozen=True)
class Shard:
    number: int
    class_rows: dict[str, np.ndarray]  # by split
    dropped: Counter[str]
    digest: bytes

    def rows(self, split: str) -> int:
        return int(self.class_rows[split].sum())


def dimensions(size: int) -> tuple[int, int]:
    """The shards for so many bytes, and the ranges to recut the spills into, which divide them.

    Every shard takes a piece of every spill, at 0.2 ms each: hours, for 500 million reviews. After
    recutting into √shards ranges, it takes pieces only from the spills of its own range.
    """
    shards = math.ceil(size / SHARD_BYTES)
    ranges = math.isqrt(shards) if shards > MOST_DIRECT else 1
    return math.ceil(shards / ranges) * ranges, ranges


def count_shard(number: int, partition: Partition) -> Shard:
    """What `write_shard` would write, without reading any text."""
    return _describe(number, *_divide(number, partition, KEYS), partition.classes)


def write_shard(number: int, partition: Partition) -> Shard:
    splits, dropped = _divide(number, partition, SPILLED)
    for split, rows in splits.items():
        if len(rows):
            with atomically(partition.out / shard_name(split, number)) as stream:
                pq.write_table(
                    rows.select(STORED),
                    stream,
                    compression="zstd",
                    use_dictionary=["source", "label"],
                    write_statistics=False,
                )
    return _describe(number, splits, dropped, partition.classes)


def shard_name(split: str, number: int) -> str:
    return f"{split}-{number:05}.parquet"


def with_quota(
    partition: Partition, counted: Sequence[Shard], split: str, wanted: int
) -> Partition:
    """Draw so many rows of each class for a split, from those that would be trained on."""
    spare, validation = (
        np.array([shard.class_rows[name] for shard in counted]) for name in ("train", "validation")
    )
    fewest, rarest = min(zip(spare.sum(axis=0), partition.classes, strict=True))
    require(
        wanted <= fewest,
        f"{split}_per_class is {wanted:,}, but class {rarest!r} has {fewest:,} distinct rows left "
        "beside those held out. Ask for fewer.",
    )
    quotas = {split: apportion(spare, wanted)}
    if split == "train":  # the best checkpoint is chosen on the mix that is trained on
        quotas["validation"] = apportion(validation, max(validation.sum(axis=0).min(), 1))
    return replace(partition, quotas=partition.quotas | quotas)


def apportion(available: np.ndarray, wanted: int) -> np.ndarray:
    """Spread `wanted` rows of each class over the shards, as they have rows of it to give."""
    total = available.sum(axis=0)
    reached = available.cumsum(axis=0) * np.minimum(wanted, total) // total.clip(min=1)
    return np.diff(reached, axis=0, prepend=0)


def _divide(
    number: int, partition: Partition, columns: Sequence[str]
) -> tuple[dict[str, pa.Table], Counter[str]]:
    def gather(paths: Sequence[Path]) -> pa.Table:
        records = gather(paths, number, partition.shards, columns)
        label = labels.relabel(records["label"], labels.spelt_as(partition.classes))
        return pa.table(records.drop_columns("label").append_column("label", label))

    def sample(split: str, rows: np.ndarray) -> np.ndarray:
        if split not in partition.quotas:
            return rows
        return rows[_highest_lots(lot[rows], class_of[rows], partition.quotas[split][number])]

    pool = gather(partition.spills[number * len(partition.spills) // partition.shards])
    place, lot = pool["place"].to_numpy(), pool["lot"].to_numpy()
    class_of, held_out = _class_of(pool, partition.classes), lot <= partition.last_validation_lot
    distinct = first_copies(pool)

    splits, unseen, drawn = {}, distinct, 0
    if partition.test_spills:
        splits["test"] = gather(partition.test_spills)
    elif "test" in partition.quotas:
        splits["test"] = pool.take(sample("test", distinct[~held_out[distinct]]))
        drawn = len(splits["test"])
    if splits:
        unseen = distinct[~np.isin(place[distinct], splits["test"]["place"])]
    train = sample("train", unseen[~held_out[unseen]])
    validation = sample("validation", unseen[held_out[unseen]])

    dropped = Counter(
        duplicates=len(pool) - len(distinct),
        in_test=len(distinct) - len(unseen) - drawn,
        unsampled=len(unseen) - len(train) - len(validation),
    )
    return {"train": pool.take(train), "validation": pool.take(validation), **splits}, dropped


def _highest_lots(lots: np.ndarray, classes: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """A mask of each class's quota. A lot says nothing about a place, so the order stays mixed."""
    order = np.lexsort((~lots, classes))
    rank = np.empty(len(order), np.int64)
    rank[order] = np.arange(len(order)) - classes[order].searchsorted(classes[order])
    return rank < quotas[classes]


def _class_of(rows: pa.Table, classes: Sequence[str]) -> np.ndarray:
    """A label that only the test set has gets the number after the last."""
    return pc.index_in(rows["label"], pa.array(classes)).fill_null(len(classes)).to_numpy()


def _describe(
    number: int, splits: dict[str, pa.Table], dropped: Counter[str], classes: Sequence[str]
) -> Shard:
    digest, class_rows = hashlib.sha256(), {}
    for split, rows in splits.items():
        digest.update(rows["place"].to_numpy().tobytes())
        digest.update("\n".join([split, *rows["label"].to_pylist()]).encode())
        class_rows[split] = np.bincount(_class_of(rows, classes), minlength=len(classes))
    return Shard(number, class_rows, dropped, digest.digest())
