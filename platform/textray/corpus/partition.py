"""Shuffling, de-duplicating and splitting a corpus on disk, by one hash partition.

First, each chunk is written as a spill, sorted by its texts' order hashes. Then each range of
hashes is gathered from every spill, and becomes one shard of each split.

A range holds all copies of its texts, so de-duplication, sampling and the split look no further. It
is also an even sample of the whole corpus, however the input was sorted. Memory is one chunk or one
range.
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
from textray.corpus.split_names import SplitName
from textray.errors import require
from textray.storage.paths import AnyPath, atomically

VALIDATION_BELOW = HASHES // 10  # a row with a higher split hash is never drawn for validation

# Column names.
ORDER_HASH = "order_hash"
SPLIT_HASH = "split_hash"
KEYS = [ORDER_HASH, SPLIT_HASH, "label"]  # records that agree in these are duplicates
STORED = ["source", "row", "fields", "label"]
SPILLED = [*STORED, ORDER_HASH, SPLIT_HASH]

# Why a row of a validation file is not validated on.
UNKNOWN_LABEL = "a label that training lacks"
IN_TEST = "a text that is in the test set"
OVER_CAP = "no room under validation_rows"
VALIDATION_DROPS = (UNKNOWN_LABEL, IN_TEST, OVER_CAP)

SHARD_BYTES = 64 * 2**20
MOST_DIRECT = 300  # shards; near here, recutting the spills costs as much as it saves


def hashed(records: pa.RecordBatch) -> pa.RecordBatch:
    """Add each record's order hash and split hash as columns."""
    order_hash, split_hash = hashes.of(records["fields"]).T
    records = records.append_column(ORDER_HASH, pa.array(order_hash))
    return records.append_column(SPLIT_HASH, pa.array(split_hash))


def first_copies(records: pa.Table) -> np.ndarray:
    """Return the index of the first record of each text and label, sorted by order hash."""
    indexed = records.select(KEYS).append_column("index", pa.array(np.arange(len(records))))
    firsts = indexed.group_by(KEYS, use_threads=False).aggregate([("index", "min")])
    ordered = firsts.sort_by([(ORDER_HASH, "ascending"), ("label", "ascending")])
    return ordered["index_min"].to_numpy()


@dataclass(frozen=True)
class Spill:
    """One chunk's usable records on disk, and the counts that the driver needs of them."""

    path: Path
    source: str
    labels: Counter[str]
    rejected: Counter[str]
    star_titles: int
    duplicates: int
    size: int  # bytes, roughly
    split_hashes: np.ndarray  # of the records that may become validation rows


def write_spill(chunk: Chunk, folder: Path, split: SplitName) -> Spill:
    """Spill a chunk's usable records, and its rejects beside them.

    Training rows' copies that meet here are dropped here, so that no one text can swell a shard.
    """
    usable = hashed(chunk.usable.select(STORED))
    split_hash = usable[SPLIT_HASH].to_numpy()
    if split != "validation":
        split_hash = split_hash[split_hash < VALIDATION_BELOW]
    order = first_copies(pa.table(usable)) if split == "train" else _hash_order(usable)
    path = folder / f"{chunk.name}.arrow"
    _save(usable.take(order), path)

    rejected = chunk.counts("error")
    if rejected:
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
        split_hashes=split_hash,
    )


def gather(spills: Sequence[Path], part: int, parts: int, columns: Sequence[str]) -> pa.RecordBatch:
    """Read the records in one of `parts` equal ranges of order hashes, the earliest copy first."""
    first = np.uint64(HASHES * part // parts)
    last = np.uint64(HASHES * (part + 1) // parts - 1)
    pieces = []
    for path in spills:
        with pa.memory_map(str(path)) as mapped:
            records = pa.ipc.open_file(mapped).get_batch(0)
            order_hash = records[ORDER_HASH].to_numpy()
            start = order_hash.searchsorted(first)
            end = order_hash.searchsorted(last, "right")
            pieces.append(pa.concat_batches([records.select(columns)[start:end]]))  # a copy
    return pa.concat_batches(pieces)


def has_all(spills: Sequence[Path], split_hashes: np.ndarray) -> bool:
    """Whether the spills have a record with each of these split hashes."""
    for path in spills:
        found = gather([path], 0, 1, [SPLIT_HASH])[SPLIT_HASH].to_numpy()
        split_hashes = split_hashes[~np.isin(split_hashes, found)]
    return not len(split_hashes)


def recut_spills(spills: Sequence[Path], parts: int) -> list[Path]:
    """Write the same records again, as one spill for each of `parts` equal ranges."""
    paths = [spills[0].with_suffix(f".{part}.arrow") for part in range(parts)]
    for part, path in enumerate(paths):
        records = gather(spills, part, parts, SPILLED)
        _save(records.take(_hash_order(records)), path)
    return paths


def save_rejects(spills: Sequence[Path], path: AnyPath) -> None:
    """Join the rejects of some spills into one Parquet file, if there are any."""
    parts = [part for part in map(_rejects, spills) if part.exists()]
    if not parts:
        return
    with (
        atomically(path) as stream,
        pq.ParquetWriter(stream, pq.read_schema(parts[0]), compression="zstd") as writer,
    ):
        for part in parts:
            with pq.ParquetFile(part) as rejects:
                writer.write_table(rejects.read())


@dataclass(frozen=True)
class Partition:
    """All that a worker needs to turn a range of hashes into shards."""

    spills: list[list[Path]]  # those of each of some equal ranges of order hashes
    validation_spills: list[Path]  # with none, the validation rows are drawn from `spills`
    test_spills: list[Path]
    classes: list[str]
    last_validation_hash: int  # the highest split hash of a validation row
    shards: int
    out: AnyPath
    quotas: dict[str, np.ndarray] = field(default_factory=dict)  # by split: [shard, class]


@dataclass(frozen=True)
class Shard:
    """The counts and the digest of one range's shards: all that the driver sees of them."""

    number: int
    class_rows: dict[str, np.ndarray]  # by split
    dropped: Counter[str]
    digest: bytes

    def rows(self, split: str) -> int:
        """Return the number of rows in a split."""
        return int(self.class_rows[split].sum())


def dimensions(size: int) -> tuple[int, int]:
    """Return how many shards `size` bytes need, and how many ranges to recut the spills into.

    Every shard takes a piece of every spill, at 0.2 ms each: hours, for 500 million reviews. After
    recutting into √shards ranges, it takes pieces only from the spills of its own range. The number
    of ranges divides that of shards.
    """
    shards = math.ceil(size / SHARD_BYTES)
    ranges = math.isqrt(shards) if shards > MOST_DIRECT else 1
    return math.ceil(shards / ranges) * ranges, ranges


def count_shard(number: int, partition: Partition) -> Shard:
    """Count what `write_shard` would write, without reading any text."""
    splits, dropped = _divide(number, partition, KEYS)
    return _describe(number, splits, dropped, partition.classes)


def write_shard(number: int, partition: Partition) -> Shard:
    """Write one range's shard of each split that has rows in it."""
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
                    write_page_checksum=True,
                )
    return _describe(number, splits, dropped, partition.classes)


def shard_name(split: str, number: int) -> str:
    """Return the name of a shard's file."""
    return f"{split}-{number:05}.parquet"


def with_quota(
    partition: Partition, counted: Sequence[Shard], split: str, wanted: int
) -> Partition:
    """Plan to draw `wanted` rows of each class for a split, from those that would be trained on."""
    spare = np.array([shard.class_rows["train"] for shard in counted])  # [shard, class]
    validation = np.array([shard.class_rows["validation"] for shard in counted])
    fewest, rarest = min(zip(spare.sum(axis=0), partition.classes, strict=True))
    require(
        wanted <= fewest,
        f"{split}_per_class is {wanted:,}, but class {rarest!r} has {fewest:,} distinct rows left "
        "beside those held out. Ask for fewer.",
    )
    quotas = {split: apportion(spare, wanted)}
    if split == "train" and not partition.validation_spills:
        # The best checkpoint is chosen on the mix that is trained on.
        quotas["validation"] = apportion(validation, max(validation.sum(axis=0).min(), 1))
    return replace(partition, quotas=partition.quotas | quotas)


def apportion(available: np.ndarray, wanted: int) -> np.ndarray:
    """Spread `wanted` rows of each class over the shards, as they have rows of it to give."""
    total = available.sum(axis=0)
    reached = available.cumsum(axis=0) * np.minimum(wanted, total) // total.clip(min=1)
    return np.diff(reached, axis=0, prepend=0)


def _hash_order(records: pa.RecordBatch) -> np.ndarray:
    return np.argsort(records[ORDER_HASH].to_numpy(), kind="stable")


def _save(records: pa.RecordBatch, path: Path) -> None:
    with (
        atomically(path, durable=False) as stream,
        pa.ipc.new_file(stream, records.schema) as writer,
    ):
        writer.write(records)


def _rejects(spill: Path) -> Path:
    return spill.with_suffix(".rejects")


def _divide(
    number: int, partition: Partition, columns: Sequence[str]
) -> tuple[dict[str, pa.Table], Counter[str]]:
    """Return one shard's rows for each split, and how many were dropped for each reason."""

    def read(spills: Sequence[Path]) -> pa.Table:
        found = gather(spills, number, partition.shards, columns)
        label = labels.relabel(found["label"], labels.spelt_as(partition.classes))
        return pa.table(found.drop_columns("label").append_column("label", label))

    records = read(partition.spills[number * len(partition.spills) // partition.shards])
    order_hash = records[ORDER_HASH].to_numpy()
    split_hash = records[SPLIT_HASH].to_numpy()
    class_of = _class_of(records, partition.classes)
    distinct = first_copies(records)
    dropped = Counter(duplicates=len(records) - len(distinct))

    given = read(partition.validation_spills) if partition.validation_spills else None
    test = read(partition.test_spills) if partition.test_spills else None
    for reason, others in ("in_test", test), ("in_validation", given):
        if others is not None:
            is_copy = np.isin(order_hash[distinct], others[ORDER_HASH])
            dropped[reason] = int(is_copy.sum())
            distinct = distinct[~is_copy]
    held_out = (split_hash <= partition.last_validation_hash) & (given is None)

    def sample(split: str, rows: np.ndarray) -> np.ndarray:
        if split not in partition.quotas:
            return rows
        quotas = partition.quotas[split][number]
        return rows[_within_quota(split_hash[rows], class_of[rows], quotas)]

    if "test" in partition.quotas:
        test = records.take(sample("test", distinct[~held_out[distinct]]))
        is_drawn = np.isin(order_hash[distinct], test[ORDER_HASH])
        dropped["in_test"] = int(is_drawn.sum()) - len(test)  # the same texts under other labels
        distinct = distinct[~is_drawn]
    train = sample("train", distinct[~held_out[distinct]])
    validation = sample("validation", distinct[held_out[distinct]])
    dropped["unsampled"] = len(distinct) - len(train) - len(validation)

    splits = {"train": records.take(train), "validation": records.take(validation)}
    if given is not None:
        splits["validation"], unused = _validation_rows(given, test, partition)
        dropped += unused
    if test is not None:
        splits["test"] = test
    return splits, dropped


def _validation_rows(
    rows: pa.Table, test: pa.Table | None, partition: Partition
) -> tuple[pa.Table, Counter[str]]:
    """Return the validation files' rows that can be used, and count the others by reason."""
    rows = rows.sort_by([(ORDER_HASH, "ascending"), ("label", "ascending")])
    unusable = {
        UNKNOWN_LABEL: _class_of(rows, partition.classes) == len(partition.classes),
        IN_TEST: np.isin(rows[ORDER_HASH], [] if test is None else test[ORDER_HASH]),
        OVER_CAP: rows[SPLIT_HASH].to_numpy() > partition.last_validation_hash,
    }
    kept = np.ones(len(rows), bool)
    dropped: Counter[str] = Counter()
    for reason, mask in unusable.items():
        dropped[reason] = int((kept & mask).sum())
        kept &= ~mask
    return rows.filter(kept), dropped


def _within_quota(split_hash: np.ndarray, classes: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Mask each class's quota of rows, by taking those with the highest split hashes.

    A split hash says nothing about an order hash, so the order stays mixed.
    """
    order = np.lexsort((~split_hash, classes))
    rank = np.empty(len(order), np.int64)
    rank[order] = np.arange(len(order)) - classes[order].searchsorted(classes[order])
    return rank < quotas[classes]


def _class_of(rows: pa.Table, classes: Sequence[str]) -> np.ndarray:
    """Number each row's class. A label found only in the test set comes after the last."""
    return pc.index_in(rows["label"], pa.array(classes)).fill_null(len(classes)).to_numpy()


def _describe(
    number: int, splits: dict[str, pa.Table], dropped: Counter[str], classes: Sequence[str]
) -> Shard:
    digest = hashlib.sha256()
    class_rows = {}
    for split, rows in splits.items():
        digest.update(rows[ORDER_HASH].to_numpy().tobytes())
        digest.update("\n".join([split, *rows["label"].to_pylist()]).encode())
        class_rows[split] = np.bincount(_class_of(rows, classes), minlength=len(classes))
    return Shard(number, class_rows, dropped, digest.digest())
