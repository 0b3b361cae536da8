"""Preparing a corpus: find its files, spill them to disk, and shuffle the spills into shards."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from textray.cluster.backend import Backend
from textray.cluster.failures import raise_failures
from textray.console import bar, say
from textray.corpus import amazon, chunks, labels, partition, rejects, sources
from textray.corpus.hashes import TrainingHashes
from textray.corpus.partition import Partition, Shard
from textray.corpus.prepared import REJECTS, Manifest, Prepared
from textray.corpus.sources import Source
from textray.corpus.split_names import SplitName
from textray.corpus.splits import SplitFinder, Splits
from textray.errors import require
from textray.jobs import PrepareJob, Splitting, TrainJob, home
from textray.run.state import RunState
from textray.storage.folders import scratch
from textray.storage.paths import AnyPath

PEEK_CHUNKS = 16  # that are read at most, in search of a second class
FEW_ROWS = 50  # under which validation tells little
NEGLIGIBLE_SHARE = 0.01  # of the validation rows


def find_sources(
    job: PrepareJob | TrainJob, outside: AnyPath | None = None, resumed: RunState | None = None
) -> Splits:
    """Return the sources of each split, checked as far as a quick look allows.

    Files in the folder `outside` are passed over. A `resumed` run gets those that it began with.
    """
    finder = SplitFinder(job.reading, outside=outside)
    if resumed:
        among = {file.location for file in resumed.files}
        finder = replace(finder, among=among, held_out=resumed.held_out)
    if resumed and resumed.held_out is None:
        found = finder.as_first_released(job.data, job.test)
    else:
        found = finder.for_training(job.data, job.validation, job.test)
    splitting = job.splitting
    require(
        not (found.test and splitting.test_per_class),
        "test_per_class draws a test set from the training data, but this data has one already.",
    )
    train = [
        replace(source, min_length=splitting.min_length, max_length=splitting.max_length)
        for source in found.train
    ]

    first = train[0]
    more = f" and {len(train) - 1} more" if len(train) > 1 else ""
    say(
        f"Reading {first.name} ({first.table.format}){more}. "
        f"Text: {' + '.join(first.text)}. Label: {first.label}."
    )
    _check_for_a_second_class(train, splitting.max_errors)
    return replace(found, train=train)


def build(found: Splits, splitting: Splitting, out: AnyPath, backend: Backend) -> Prepared:
    """Write the shards to `out`. The spills stay on this node's disk, to be read many times."""
    with scratch(home(), out) as folder:
        train = _spill(found.train, "train", folder, splitting, backend)
        classes = list(labels.merge(train.labels))
        _check_classes(classes, found.train[0])
        validation = _spill(found.validation, "validation", folder, splitting, backend)
        test = _spill(found.test, "test", folder, splitting, backend)
        for held_out, spilled in (found.validation, validation), (found.test, test):
            if held_out:
                sources.check_labels(held_out[0], spilled.labels, classes)
        if found.validation and partition.has_all(test.paths, validation.lowest_hashes):
            say(
                f"Leaving out {found.validation[0].name}: its texts are all in the test set. "
                "The validation rows are drawn from the training data."
            )
            found = replace(found, validation=[])
            validation = _Spilled()
        validation_hashes = (validation if found.validation else train).lowest_hashes
        require(
            len(validation_hashes),
            f"{train.labels.total()} rows are too few to set a tenth aside for validation. "
            "Add more: a character network needs hundreds at the least.",
        )

        shard_count, ranges = partition.dimensions(train.size + validation.size + test.size)
        layout = Partition(
            spills=_recut(train.paths, ranges, backend) if ranges > 1 else [train.paths],
            validation_spills=validation.paths,
            test_spills=test.paths,
            classes=classes,
            last_validation_hash=int(validation_hashes[-1]),
            shards=shard_count,
            out=out,
        )
        layout = _with_balanced_sample(layout, splitting, backend)
        shards = _for_each_shard("Shuffling", partition.write_shard, layout, backend)
        partition.save_rejects(train.paths + validation.paths + test.paths, out / REJECTS)

    manifest = _manifest(found, train, validation, test, shards)
    if found.validation:
        _comment_on_validation(manifest, validation.labels)
    return Prepared(out, manifest)


def validating_on_new_rows(corpus: Prepared, seen: TrainingHashes, folder: AnyPath) -> Prepared:
    """Leave out of the validation split the rows that a `--from` model was trained on.

    Of over a million training rows, a model knows only a sample. If it has seen more than a few
    of the rows that can be checked, those that cannot be are left out too.
    """
    rows = corpus.validation_rows()
    is_checked, is_seen = seen.look_up(rows["fields"].combine_chunks())
    is_new = ~is_seen
    if is_seen.sum() > NEGLIGIBLE_SHARE * is_checked.sum():
        is_new &= is_checked
    new = int(is_new.sum())
    if new == len(rows):
        return corpus
    if new < min(FEW_ROWS, len(rows) / 2):
        say(
            f"Only {new:,} of the {len(rows):,} validation rows are new to the --from model, too "
            "few to validate on alone. Its figures on the others are too good: pass --validation "
            "with rows that it has not seen.",
            "yellow",
        )
        return corpus
    say(f"Validating on the {new:,} of {len(rows):,} rows that are new to the --from model.")
    return corpus.with_validation(rows.filter(is_new), folder)


@dataclass
class _Spilled:
    """What the driver keeps of the spills: their paths and counts, and no text."""

    paths: list[Path] = field(default_factory=list)
    labels: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    duplicates: int = 0
    star_titles: int = 0
    size: int = 0
    # The lowest split hashes so far. If these rows are validated on, it is those that have them.
    lowest_hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))


def _spill(
    inputs: list[Source], split: SplitName, folder: Path, splitting: Splitting, backend: Backend
) -> _Spilled:
    """Write each chunk to disk in the order of its texts' hashes, and count what was in it."""
    total = _Spilled()
    if not inputs:
        return total
    usable_by_file: Counter[str] = Counter()
    rejected_by_file: defaultdict[str, Counter[str]] = defaultdict(Counter)
    write = partial(partition.write_spill, folder=folder / split, split=split)
    with bar("Reading") as progress:
        for spill in raise_failures(backend.map_chunks(write, chunks.whole(inputs))):
            total.paths.append(spill.path)
            total.labels += spill.labels
            total.rejected += spill.rejected
            total.duplicates += spill.duplicates
            total.star_titles += spill.star_titles
            total.size += spill.size
            hashes = np.union1d(total.lowest_hashes, spill.split_hashes)
            total.lowest_hashes = hashes[: splitting.validation_rows]
            usable_by_file[spill.source] += spill.labels.total()
            rejected_by_file[spill.source] += spill.rejected
            if len(total.labels) > labels.MAX_CLASSES:
                labels.check_count(list(labels.merge(total.labels)), inputs[0].label)
            progress(0, f"{usable_by_file.total():,} rows")

    rejects.check_files(usable_by_file, rejected_by_file, splitting.max_errors)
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
    found: Splits, train: _Spilled, validation: _Spilled, test: _Spilled, shards: list[Shard]
) -> Manifest:
    splits = {split: sum(shard.rows(split) for shard in shards) for split in shards[0].class_rows}
    require(
        splits["train"] and splits["validation"],
        "Too few rows are left once duplicates and the texts of held-out files are dropped. "
        "Add more.",
    )
    dropped = sum((shard.dropped for shard in shards), Counter[str]())
    unused = Counter({reason: dropped[reason] for reason in partition.VALIDATION_DROPS})
    return Manifest(
        rows=train.labels.total(),
        labels=labels.merge(train.labels),
        rejected=dict(train.rejected),
        duplicates=train.duplicates + dropped["duplicates"],
        in_test=dropped["in_test"],
        unsampled=dropped["unsampled"],
        star_titles=train.star_titles,
        test_rejected=dict(test.rejected),
        validation_sources=[source.name for source in found.validation],
        in_validation=dropped["in_validation"],
        validation_left_out=dict(validation.rejected + unused),
        splits=splits,
        shards={
            split: [partition.shard_name(split, s.number) for s in shards if s.rows(split)]
            for split in splits
        },
        sources=[source.name for source in found.train],
        origin=found.train[0].origin,
        fingerprint=hashlib.sha256(b"".join(shard.digest for shard in shards)).hexdigest(),
    )


def _comment_on_validation(manifest: Manifest, found_labels: Counter[str]) -> None:
    """Name the validation files' labels that training lacks, and warn if their rows are few."""
    respell = labels.spelt_as(manifest.labels)
    if unknown := [repr(label) for label in found_labels if respell(label) not in manifest.labels]:
        say(f"Labels that only the validation set has: {', '.join(sorted(unknown)[:10])}.")
    if manifest.splits["validation"] < min(FEW_ROWS, manifest.splits["train"] / 10):
        say(
            f"The validation set has only {manifest.splits['validation']} rows, so chance has a "
            "large part in which model is kept. Without one, a tenth of the rows is drawn.",
            "yellow",
        )


def _check_for_a_second_class(train: Sequence[Source], max_errors: float) -> None:
    """Read until a second class shows, so that a small file with one is refused before any work."""
    counts: Counter[str] = Counter()
    usable_by_file: Counter[str] = Counter()
    rejected_by_file: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for number, chunk in enumerate(chunk for source in train for chunk in chunks.read(source)):
        counts += chunk.counts("label")
        if len(labels.merge(counts)) > 1 or number == PEEK_CHUNKS:
            return
        usable_by_file[chunk.source.name] += len(chunk.usable)
        rejected_by_file[chunk.source.name] += chunk.counts("error")
    rejects.check_files(usable_by_file, rejected_by_file, max_errors)  # which may be the cause
    _check_classes(list(labels.merge(counts)), train[0])


def _check_classes(classes: Sequence[str], source: Source) -> None:
    if source.task == "polarity":
        amazon.check_polarity(classes, source.name)
    labels.check_count(classes, source.label)
