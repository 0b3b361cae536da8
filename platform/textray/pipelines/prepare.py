"""Files to a prepared corpus: plan, spill, shard, publish."""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from textray.cluster import datasets, session
from textray.console import bar, counted, say
from textray.corpus import chunks, labels, partition, sources
from textray.corpus.partition import Partition, Shard
from textray.corpus.prepared import MANIFEST, REJECTS, Manifest, Prepared
from textray.corpus.sources import Source
from textray.errors import require
from textray.jobs import PrepareJob
from textray.pipelines.folders import Output, scratch
from textray.settings import Reading, Splitting

PEEK_CHUNKS = 16
MOST_REJECTED = 0.5  # of a file; above this it was misread


def prepare(job: PrepareJob) -> Manifest:
    require(not Prepared.named_by(job.data), f"{job.data[0]} is already a prepared corpus.")
    files = rf"(train|validation|test)-\d{{5}}\.parquet|{REJECTS}"
    output = Output(Path(job.out).expanduser().resolve(), MANIFEST, files, job.overwrite)
    pool, test = plan(job.data, job.test, job.reading, outside=output.folder)
    output.check(pool + test)
    with session.connected(job.address), output.claimed():
        return build(pool, test, job.splitting, output.folder).manifest


def plan(
    data: Sequence[str], test_data: Sequence[str], reading: Reading, outside: Path | None = None
) -> tuple[list[Source], list[Source]]:
    """The training and test sources, checked as far as a quick look allows."""
    pool = sources.plan(data, reading, outside=outside)
    test = []
    if prepared := Prepared.named_by(test_data):
        test = prepared.held_out()
    elif test_data:
        test = sources.plan(test_data, reading, pool[0].origin, outside=outside)
    elif any(_is_named(source, "train") for source in pool):
        test = [source for source in pool if _is_named(source, "test")]
        if test:
            say(f"Holding out {test[0].name} as the test set.")
    tested = {source.table.file.path.resolve() for source in test}
    pool = [source for source in pool if source.table.file.path.resolve() not in tested]
    require(pool, "--test names the training data itself. Leave it out, or name other files.")

    first, more = pool[0], f" and {len(pool) - 1} more" * (len(pool) > 1)
    say(f"Reading {first.name}{more}. Text: {' + '.join(first.text)}. Label: {first.label}.")
    _peek(pool)
    return pool, test


def _is_named(source: Source, split: str) -> bool:
    """Such as test.csv.gz, or test-00001.parquet."""
    return bool(re.match(rf"{split}(\.|[-_]\d)", source.table.file.path.name, re.IGNORECASE))


def _peek(pool: Sequence[Source]) -> None:
    """Read until a second class shows. A small file with none is refused before Ray starts."""
    seen: Counter[str] = Counter()
    for number, chunk in enumerate(chunk for source in pool for chunk in chunks.read(source)):
        seen += chunk.counts("label")
        if len(labels.merge(seen)) > 1 or number == PEEK_CHUNKS:
            return
    labels.check_count(list(labels.merge(seen)), pool[0].label)


def build(pool: list[Source], test: list[Source], splitting: Splitting, out: Path) -> Prepared:
    with scratch() as spill_folder:
        read = _spill(pool, spill_folder / "pool", splitting)
        classes = labels.merge(read.labels)
        labels.check_count(list(classes), pool[0].label)
        tested = _spill(test, spill_folder / "test", splitting) if test else _Census()
        if test:
            labels.check_overlap(tested.labels, list(classes), test[0].name)
        require(
            len(read.lowest_lots),
            f"{read.labels.total()} rows are too few to set a tenth aside for validation. "
            "Add more: a character network needs hundreds at the least.",
        )

        count = math.ceil((read.size + tested.size) / partition.SHARD_BYTES)
        layout = Partition(
            read.paths, tested.paths, list(classes), int(read.lowest_lots[-1]), count, out
        )
        shards = _shard(layout)
        partition.save_rejects(read.paths + tested.paths, out / REJECTS)

    splits = {split: sum(shard.rows[split] for shard in shards) for split in shards[0].rows}
    require(
        splits["train"] and splits["validation"],
        "Too few rows are left once duplicates and rows of the test set are dropped. Add more.",
    )
    manifest = Manifest(
        rows=read.labels.total(),
        labels=classes,
        rejected=dict(read.rejected),
        duplicates=sum(shard.duplicates for shard in shards),
        in_test=sum(shard.in_test for shard in shards),
        test_rejected=dict(tested.rejected),
        splits=splits,
        shards={
            split: [partition.shard_name(split, s.number) for s in shards if s.rows[split]]
            for split in splits
        },
        sources=[source.name for source in pool],
        origin=pool[0].origin,
        fingerprint=hashlib.sha256(b"".join(shard.digest for shard in shards)).hexdigest(),
    )
    prepared = Prepared(out, manifest)
    prepared.save()
    return prepared


@dataclass
class _Census:
    """What the driver keeps of the spills: counts, and no text."""

    paths: list[Path] = field(default_factory=list)
    labels: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    size: int = 0
    lowest_lots: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))


def _spill(inputs: list[Source], folder: Path, splitting: Splitting) -> _Census:
    folder.mkdir()
    census, usable = _Census(), Counter[str]()
    rejected: defaultdict[str, Counter[str]] = defaultdict(Counter)
    with bar("Reading") as progress:
        for spill in datasets.map_chunks(partial(partition.spill, folder=folder), inputs):
            census.paths.append(spill.path)
            census.labels += spill.labels
            census.rejected += spill.rejected
            census.size += spill.size
            lots = np.union1d(census.lowest_lots, spill.lots)
            census.lowest_lots = lots[: splitting.validation_rows]
            usable[spill.source] += spill.labels.total()
            rejected[spill.source] += spill.rejected
            if len(census.labels) > labels.MAX_CLASSES:
                labels.check_count(list(labels.merge(census.labels)), inputs[0].label)
            progress(0, f"{usable.total():,} rows")

    for name, reasons in rejected.items():
        require(
            reasons.total() <= MOST_REJECTED * (reasons.total() + usable[name]),
            f"Most of {name} is unusable ({counted(reasons)}), so it was probably misread. "
            "Check --text and --label, or remove those rows.",
        )
    return replace(census, paths=sorted(census.paths))


def _shard(layout: Partition) -> list[Shard]:
    shards: list[Shard] = []
    with bar("Shuffling", layout.shards) as progress:
        work = partial(partition.write_shard, partition=layout)
        for shard in datasets.map_items(work, range(layout.shards)):
            shards.append(shard)
            progress(len(shards), f"{len(shards)} of {layout.shards} shards")
    return sorted(shards, key=lambda shard: shard.number)
