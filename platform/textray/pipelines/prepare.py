"""Files to a prepared corpus: plan, spill, shard, publish."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from textray.cluster import datasets, session, visibility
from textray.console import bar, say
from textray.corpus import amazon, chunks, labels, partition, sources
from textray.corpus.discovery import MANIFEST, SHARDS
from textray.corpus.partition import Partition, Shard
from textray.corpus.prepared import REJECTS, Manifest, Prepared
from textray.corpus.sources import Source
from textray.errors import require
from textray.jobs import Hardware, PrepareJob, Splitting, TrainJob, home
from textray.storage import paths
from textray.storage.folders import Output, scratch
from textray.storage.paths import STARTED, AnyPath

PEEK_CHUNKS = 16


def prepare(job: PrepareJob) -> Manifest:
    """A half-written corpus is worth nothing, so it needs no `--overwrite` to be done again."""
    require(not Prepared.named_by(job.data), f"{job.data[0]} is already a prepared corpus.")
    output = Output(out := paths.locate(job.out).resolve(), MANIFEST, f"{SHARDS}|{REJECTS}")
    with output.locked() as confirm:
        require(
            job.overwrite or not output.is_sealed(),
            f"--out {out} holds an earlier result. Name another, or pass --overwrite.",
        )
        pool, test = plan(job, outside=out)
        require(
            not any(paths.is_within(source.table.file.path, out) for source in test),
            f"--out {out} holds the input. Name another folder.",
        )
        read = sources.paths_of(pool + test)
        with session.as_needed(Hardware(address=job.address), read, session.SMALL_TO_PREPARE):
            visibility.check(visibility.of_inputs(pool + test) + visibility.of_out(out))
            output.clear()
            try:
                corpus = build(pool, test, job.splitting, out)
            finally:
                if not output.has_files():  # a mistake in the input leaves nothing behind
                    paths.remove(out / STARTED)
        confirm()
        corpus.save()
        paths.remove(out / STARTED)
    return corpus.manifest


def plan(
    job: PrepareJob | TrainJob, outside: AnyPath | None = None, among: Set[str] | None = None
) -> tuple[list[Source], list[Source]]:
    """The training and test sources, checked as far as a quick look allows.

    With `among`, files at any other location are passed over.
    """
    find = partial(sources.plan, reading=job.reading, outside=outside)
    if among is not None:
        find = partial(sources.plan_among, among, reading=job.reading)
    pool = find(job.data)
    if prepared := Prepared.named_by(job.test):
        test = prepared.held_out()
    elif job.test:
        test = find(job.test, like=pool[0].origin)
    elif test := sources.hold_out(pool):
        say(f"Holding out {test[0].name} as the test set.")
    limits = job.splitting
    require(
        not (test and limits.test_per_class),
        "test_per_class draws a test set from the training data, but this data has one already.",
    )
    pool = [
        replace(source, min_length=limits.min_length, max_length=limits.max_length)
        for source in sources.without(pool, test)
    ]
    require(pool, "--test names the training data itself. Leave it out, or name other files.")

    first, more = pool[0], f" and {len(pool) - 1} more" * (len(pool) > 1)
    say(
        f"Reading {first.name} ({first.table.format}){more}. "
        f"Text: {' + '.join(first.text)}. Label: {first.label}."
    )
    _peek(pool)
    return pool, test


def _peek(pool: Sequence[Source]) -> None:
    """Read until a second class shows. A small file with none is refused before Ray starts."""
    seen: Counter[str] = Counter()
    for number, chunk in enumerate(chunk for source in pool for chunk in chunks.read(source)):
        seen += chunk.counts("label")
        if len(labels.merge(seen)) > 1 or number == PEEK_CHUNKS:
            return
    _check_classes(list(labels.merge(seen)), pool[0])


def _check_classes(classes: Sequence[str], source: Source) -> None:
    if source.task == "polarity":
        amazon.check_polarity(classes, source.name)
    labels.check_count(classes, source.label)


def build(pool: list[Source], test: list[Source], splitting: Splitting, out: AnyPath) -> Prepared:
    """Write the shards. The spills stay on this node's disk, where each is read many times."""
    with scratch(home(), out) as spill_folder:
        read = _spill(pool, spill_folder / "pool", splitting, distinct=True)
        classes = labels.merge(read.labels)
        _check_classes(list(classes), pool[0])
        tested = _Census()
        if test:
            tested = _spill(test, spill_folder / "test", splitting, distinct=False)
            sources.check_labels(test[0], tested.labels, list(classes))
        require(
            len(read.lowest_lots),
            f"{read.labels.total()} rows are too few to set a tenth aside for validation. "
            "Add more: a character network needs hundreds at the least.",
        )

        count, ranges = partition.dimensions(read.size + tested.size)
        by_range = _recut(read.paths, ranges) if ranges > 1 else [read.paths]
        last_lot = int(read.lowest_lots[-1])
        layout = Partition(by_range, tested.paths, list(classes), last_lot, count, out)
        shards = _each_shard("Shuffling", partition.write_shard, _balance(layout, splitting))
        partition.save_rejects(read.paths + tested.paths, out / REJECTS)

    splits = {split: sum(shard.rows(split) for shard in shards) for split in shards[0].class_rows}
    require(
        splits["train"] and splits["validation"],
        "Too few rows are left once duplicates and rows of the test set are dropped. Add more.",
    )
    dropped = sum((shard.dropped for shard in shards), Counter[str]())
    manifest = Manifest(
        rows=read.labels.total(),
        labels=classes,
        rejected=dict(read.rejected),
        duplicates=read.duplicates + dropped["duplicates"],
        in_test=dropped["in_test"],
        unsampled=dropped["unsampled"],
        star_titles=read.star_titles,
        test_rejected=dict(tested.rejected),
        splits=splits,
        shards={
            split: [partition.shard_name(split, s.number) for s in shards if s.rows(split)]
            for split in splits
        },
        sources=[source.name for source in pool],
        origin=pool[0].origin,
        fingerprint=hashlib.sha256(b"".join(shard.digest for shard in shards)).hexdigest(),
    )
    return Prepared(out, manifest)


@dataclass
class _Census:
    """What the driver keeps of the spills: counts, and no text."""

    paths: list[Path] = field(default_factory=list)
    labels: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    duplicates: int = 0
    star_titles: int = 0
    size: int = 0
    lowest_lots: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))


def _spill(inputs: list[Source], folder: Path, splitting: Splitting, distinct: bool) -> _Census:
    census, usable = _Census(), Counter[str]()
    rejected: defaultdict[str, Counter[str]] = defaultdict(Counter)
    write = partial(partition.write_spill, folder=folder, distinct=distinct)
    with bar("Reading") as progress:
        for spill in datasets.map_chunks(write, chunks.whole(inputs)):
            census.paths.append(spill.path)
            census.labels += spill.labels
            census.rejected += spill.rejected
            census.duplicates += spill.duplicates
            census.star_titles += spill.star_titles
            census.size += spill.size
            lots = np.union1d(census.lowest_lots, spill.lots)
            census.lowest_lots = lots[: splitting.validation_rows]
            usable[spill.source] += spill.labels.total()
            rejected[spill.source] += spill.rejected
            if len(census.labels) > labels.MAX_CLASSES:
                labels.check_count(list(labels.merge(census.labels)), inputs[0].label)
            progress(0, f"{usable.total():,} rows")

    for name, reasons in rejected.items():
        chunks.check_rejects(name, usable[name], reasons, splitting.max_errors)
    return replace(census, paths=sorted(census.paths))


def _recut(paths: list[Path], ranges: int) -> list[list[Path]]:
    """A group of spills at a time, so that the disk holds few of them twice."""
    groups = [paths[i : i + ranges] for i in range(0, len(paths), ranges)]
    done: dict[Path, list[Path]] = {}
    with bar("Sorting", len(groups)) as progress:
        for group, recut in datasets.map_items(
            lambda g: (g, partition.recut_spills(g, ranges)), groups
        ):
            done[group[0]] = recut
            for path in group:
                path.unlink()
            progress(len(done), f"{len(done)} of {len(groups)} groups")
    return [[done[group[0]][part] for group in groups] for part in range(ranges)]


def _balance(layout: Partition, splitting: Splitting) -> Partition:
    """Give each shard its share of a balanced sample. The test rows are drawn first."""
    for split, wanted in ("test", splitting.test_per_class), ("train", splitting.train_per_class):
        if wanted:
            counted = _each_shard("Sampling", partition.count_shard, layout)
            layout = partition.with_quota(layout, counted, split, wanted)
    return layout


def _each_shard(
    title: str, work: Callable[[int, Partition], Shard], layout: Partition
) -> list[Shard]:
    shards: list[Shard] = []
    with bar(title, layout.shards) as progress:
        for shard in datasets.map_items(lambda n: work(n, layout), range(layout.shards)):
            shards.append(shard)
            progress(len(shards), f"{len(shards)} of {layout.shards} shards")
    return sorted(shards, key=lambda shard: shard.number)
