"""A prepared corpus to trained weights: quantize, and keep workers at it."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from textray import models
from textray.cluster import datasets, ddp, resources, retries, visibility, waiting
from textray.cluster.resources import Workers
from textray.cluster.visibility import Need
from textray.console import bar, say
from textray.corpus import ids
from textray.corpus.ids import Augmenter, IdShard
from textray.corpus.prepared import Prepared
from textray.errors import require
from textray.inference.config import ModelConfig
from textray.jobs import TrainJob
from textray.pipelines.train.closing import left_to_train
from textray.pipelines.train.inputs import Inputs
from textray.pipelines.train.watcher import Watcher
from textray.search.clock import Clock
from textray.storage.paths import AnyPath
from textray.text.encoder import Encoder
from textray.tracking.runs import Run
from textray.training import loop
from textray.training.batches import rows_in
from textray.training.checkpoint import Progress
from textray.training.loop import TrainSpec
from textray.training.schedule import Schedule, class_weights


@dataclass(frozen=True)
class Shards:
    train: list[IdShard]
    validation: list[IdShard]

    @property
    def class_rows(self) -> np.ndarray:
        return np.sum([shard.class_rows for shard in self.train], axis=0)

    def cut(self, length: int) -> "Shards":
        splits = self.train, self.validation
        return Shards(*([replace(shard, length=length) for shard in split] for split in splits))


def quantize(corpus: Prepared, encoder: Encoder, folder: AnyPath) -> Shards:
    train, validation = corpus.shards("train"), corpus.shards("validation")
    work = partial(
        ids.encode_shard, encoder=encoder, classes=[*corpus.manifest.labels], folder=folder
    )
    with bar("Quantizing"):
        shards = {shard.path.stem: shard for shard in datasets.map_items(work, train + validation)}
    return Shards([shards[p.stem] for p in train], [shards[p.stem] for p in validation])


def task(
    inputs: Inputs, config: ModelConfig, schedule: Schedule, shards: Shards, checkpoint: AnyPath
) -> TrainSpec:
    job = inputs.job
    thesaurus = inputs.thesauri.get(job.training.thesaurus or "")
    return TrainSpec(
        config=config,
        schedule=schedule,
        class_weights=class_weights(job.training, config.labels, shards.class_rows),
        train=shards.train,
        validation=shards.validation,
        checkpoint=checkpoint,
        augmenter=Augmenter(thesaurus, config.encoder) if thesaurus else None,
        base=inputs.base,
        checkpoint_seconds=job.recovery.checkpoint_seconds,
    )


def check_batch(task: TrainSpec, budget: Workers) -> None:
    smallest = rows_in(1, sum(shard.rows for shard in task.train), task.schedule.batch_size)
    require(
        smallest >= budget.workers,
        f"A batch of {smallest} cannot be shared by {budget.workers} workers. Raise batch_size.",
    )


def _useful_workers(job: TrainJob, budget: Workers, schedule: Schedule) -> int:
    """The most workers to take. Only a network on CPUs gains from a share of a few rows."""
    if job.hardware.workers or not (
        budget.device == "gpu" or not models.family(job.model).prefers_gpu
    ):
        return sys.maxsize
    useful = resources.useful_workers(schedule.batch_size)
    if useful < budget.workers:
        say(
            f"Using {useful} of {budget.workers} {'GPUs' if budget.device == 'gpu' else 'nodes'}: "
            f"a batch of {schedule.batch_size:,} rows keeps no more busy. "
            "To use more, raise batch_size or pass --workers."
        )
    return useful


def fit(
    job: TrainJob,
    task: TrainSpec,
    budget: Workers,
    run: Run,
    folder: AnyPath,
    shared: Sequence[Need],
    clock: Clock,
) -> Progress:
    schedule = task.schedule
    useful = _useful_workers(job, budget, schedule)
    check_batch(task, replace(budget, workers=min(budget.workers, useful)))

    def attempt() -> None:
        crew = waiting.for_all(budget, job.hardware, useful)
        visibility.check(shared)  # again, as these may be other nodes
        run.tag(asdict(crew))
        say(f"Training on {crew}: {schedule.steps:,} steps of {schedule.batch_size} rows.")
        seconds = clock.budget and max(
            left_to_train(clock.budget) - clock.spent(), clock.budget / 4
        )
        with bar("Training", schedule.steps) as progress:
            watcher = Watcher(schedule, run, progress)
            ddp.run(
                partial(loop.fit, replace(task, seconds=seconds)), crew, folder, watcher.on_event
            )

    if not Progress.read(task.checkpoint).finished:
        retries.persevere(
            attempt, lambda: Progress.read(task.checkpoint).step, job.recovery.retries
        )
    return Progress.read(task.checkpoint)
