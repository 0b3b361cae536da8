"""Preparing a corpus: find its files, spill them to disk, and shuffle the spills into shards."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from textray.cluster.backend import Backend
from textray.cluster.failures import raise_failures
from textray.console import bar, say
from textray.corpus import amazon, chunks, labels, partition, sources
from textray.corpus.partition import Partition, Shard
from textray.corpus.prepared import REJECTS, Manifest, Prepared
from textray.corpus.sources import Source
from textray.corpus.splits import hold_out, without
from textray.errors import require
from textray.jobs import PrepareJob, Splitting, TrainJob, home
from textray.storage.folders import scratch
from textray.storage.paths import AnyPath

PEEK_CHUNKS = 16  # that are read at most, in search of a second class


def find_sources(
    job: PrepareJob | TrainJob, outside: AnyPath | None = None, among: Set[str] | None = None
) -> tuple[list[Source], list[Source]]:
    """Return the training and the test sources, checked as far as a quick look allows.

    Files in the folder `outside` are passed over. With `among`, so are those at other locations.
    """
    if among is None:
        find = partial(sources.plan, reading=job.reading, outside=outside)
    else:
        find = partial(sources.plan_among, among, reading=job.reading)
    found = find(job.data)
    if prepared := Prepared.named_by(job.test):
        test = prepared.held_out()
    elif job.test:
        test = find(job.test, like=found[0].origin)
    elif test := hold_out(found):
        say(f"Holding out {test[0].name} as the test set.")
    splitting = job.splitting
    require(
        not (test and splitting.test_per_class),
        "test_per_class draws a test set from the training data, but this data has one already.",
    )
    train = [
        replace(source, min_length=splitting.min_length, max_length=splitting.max_length)
        for source in without(found, test)
    ]
    require(train, "--test names the training data itself. Leave it out, or name other files.")

    first = train[0]
    more = f" and {len(train) - 1} more" if len(train) > 1 else ""
    say(
        f"Reading {first.name} ({first.table.format}){more}. "
        f"Text: {' + '.join(first.text)}. Label: {first.label}."
    )
    _check_for_a_second_class(train)
    return train, test


def build(
    train: list[Source], test: list[Source], splitting: Splitting, out: AnyPath, backend: Backend
) -> Prepared:
    """Write the shards to `out`. The spills stay on this node's disk, to be read many times."""
    with scratch(home(), out) as folder:
        spilled = _spill(train, folder / "train", splitting, backend, distinct=True)
        classes = labels.merge(spilled.labels)
        _check_classes(list(classes), train[0])
        spilled_test = _Spilled()
        if test:
            spilled_test = _spill(test, folder / "test", splitting, backend, distinct=False)
            sources.check_labels(test[0], spilled_test.labels, list(classes))
        require(
            len(spilled.validation_hashes),
            f"{spilled.labels.total()} rows are too few to set a tenth aside for validation. "
            "Add more: a character network needs hundreds at the least.",
        )

        shard_count, ranges = partition.dimensions(spilled.size + spilled_test.size)
        by_range = _recut(spilled.paths, ranges, backend) if ranges > 1 else [spilled.paths]
        last_validation_hash = int(spilled.validation_hashes[-1])
        layout = Partition(
            by_range, spilled_test.paths, list(classes), last_validation_hash, shard_count, out
        )
        layout = _with_balanced_sample(layout, splitting, backend)
        shards = _for_each_shard("Shuffling", partition.write_shard, layout, backend)
        partition.save_rejects(spilled.paths + spilled_test.paths, out / REJECTS)
    return Prepared(out, _manifest(train, spilled, spilled_test, shards))


@dataclass
class _Spilled:
    """What the driver keeps of the spills: their paths and counts, and no text."""

    paths: list[Path] = field(default_factory=list)
    labels: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    duplicates: int = 0
    star_titles: int = 0
    size: int = 0
    # The lowest split hashes so far. The rows that have them will be the validation split.
    validation_hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))


def _spill(
    inputs: list[Source], folder: Path, splitting: Splitting, backend: Backend, distinct: bool
) -> _Spilled:
    """Write each chunk to disk in the order of its texts' hashes, and count what was in it."""
    total = _Spilled()
    usable_by_file: Counter[str] = Counter()
    rejected_by_file: defaultdict[str, Counter[str]] = defaultdict(Counter)
    write = partial(partition.write_spill, folder=folder, distinct=distinct)
    with bar("Reading") as progress:
        for spill in raise_failures(backend.map_chunks(write, chunks.whole(inputs))):
            total.paths.append(spill.path)
            total.labels += spill.labels
            total.rejected += spill.rejected
            total.duplicates += spill.duplicates
            total.star_titles += spill.star_titles
            total.size += spill.size
            hashes = np.union1d(total.validation_hashes, spill.split_hashes)
            total.validation_hashes = hashes[: splitting.validation_rows]
            usable_by_file[spill.source] += spill.labels.total()
            rejected_by_file[spill.source] += spill.rejected
            if len(total.labels) > labels.MAX_CLASSES:
                labels.check_count(list(labels.merge(total.labels)), inputs[0].label)
            progress(0, f"{usable_by_file.total():,} rows")

    for name, reasons in rejected_by_file.items():
        chunks.check_rejects(name, usable_by_file[name], reasons, splitting.max_errors)
    total.paths.sort()
    return total


def _recut(spills: list[Path], ranges: int, backend: Backend) -> list[list[Path]]:
    """Cut the spills anew, and return the files for each range of hashes.

    Each group of spills is removed once it is done, so that the disk holds few of them twice.
    """
    groups = [spills[i : i + ranges] for i in range(0, len(spills), ranges)]
    by_group = []
    with bar("Sorting", len(groups)) as progress:
        recut = backend.map(partial(partition.recut_spills, parts=ranges), groups)
        for group, files in zip(groups, recut, strict=True):
            by_group.append(files)
            for path in group:
                path.unlink()
            progress(len(by_group), f"{len(by_group)} of {len(groups)} groups")
    return [list(files) for files in zip(*by_group, strict=True)]


def _with_balanced_sample(layout: Partition, splitting: Splitting, backend: Backend) -> Partition:
    """Give each shard its share of a balanced sample, if asked. The test rows are drawn first."""
    for split, wanted in ("test", splitting.test_per_class), ("train", splitting.train_per_class):
        if wanted:
            counted = _for_each_shard("Sampling", partition.count_shard, layout, backend)
            layout = partition.with_quota(layout, counted, split, wanted)
    return layout


def _for_each_shard(
    title: str, work: Callable[[int, Partition], Shard], layout: Partition, backend: Backend
) -> list[Shard]:
    shards: list[Shard] = []
    with bar(title, layout.shards) as progress:
        for shard in backend.map(lambda number: work(number, layout), range(layout.shards)):
            shards.append(shard)
            progress(len(shards), f"{len(shards)} of {layout.shards} shards")
    return shards


def _manifest(
    train: list[Source], spilled: _Spilled, spilled_test: _Spilled, shards: list[Shard]
) -> Manifest:
    splits = {split: sum(shard.rows(split) for shard in shards) for split in shards[0].class_rows}
    require(
        splits["train"] and splits["validation"],
        "Too few rows are left once duplicates and rows of the test set are dropped. Add more.",
    )
    dropped = sum((shard.dropped for shard in shards), Counter[str]())
    return Manifest(
        rows=spilled.labels.total(),
        labels=labels.merge(spilled.labels),
        rejected=dict(spilled.rejected),
        duplicates=spilled.duplicates + dropped["duplicates"],
        in_test=dropped["in_test"],
        unsampled=dropped["unsampled"],
        star_titles=spilled.star_titles,
        test_rejected=dict(spilled_test.rejected),
        splits=splits,
        shards={
            split: [partition.shard_name(split, s.number) for s in shards if s.rows(split)]
            for split in splits
        },
        sources=[source.name for source in train],
        origin=train[0].origin,
        fingerprint=hashlib.sha256(b"".join(shard.digest for shard in shards)).hexdigest(),
    )


def _check_for_a_second_class(train: Sequence[Source]) -> None:
    """Read until a second class shows, so that a small file with one is refused before any work."""
    counts: Counter[str] = Counter()
    for number, chunk in enumerate(chunk for source in train for chunk in chunks.read(source)):
        counts += chunk.counts("label")
        if len(labels.merge(counts)) > 1 or number == PEEK_CHUNKS:
            return
    _check_classes(list(labels.merge(counts)), train[0])


def _check_classes(classes: Sequence[str], source: Source) -> None:
    if source.task == "polarity":
        amazon.check_polarity(classes, source.name)
    labels.check_count(classes, source.label)
