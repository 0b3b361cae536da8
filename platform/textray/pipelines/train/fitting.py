"""A prepared corpus to trained weights: quantize, and keep workers at it."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

import numpy as np

from textray.cluster import datasets, ddp, retries, visibility, waiting
from textray.cluster.resources import Budget
from textray.cluster.visibility import Need
from textray.console import bar, say
from textray.corpus import ids
from textray.corpus.ids import Augmenter, IdShard
from textray.corpus.prepared import Prepared
from textray.errors import require
from textray.inference.config import ModelConfig
from textray.jobs import TrainJob
from textray.pipelines.train.inputs import Inputs
from textray.pipelines.train.unfinished import Record, Slot
from textray.pipelines.train.watcher import Watcher
from textray.places import Place
from textray.tracking.runs import Run
from textray.training import loop
from textray.training.checkpoint import Progress
from textray.training.loop import Task
from textray.training.schedule import class_weights


def task(inputs: Inputs, corpus: Prepared, record: Record, slot: Slot, folder: Place) -> Task:
    job, config = inputs.job, record.config
    train, validation = _quantize(corpus, config, folder)
    class_rows = np.sum([shard.class_rows for shard in train], axis=0)
    return Task(
        config=config,
        schedule=record.schedule,
        class_weights=class_weights(job.training, config.labels, class_rows),
        train=train,
        validation=validation,
        checkpoint=slot.checkpoint(record),
        augmenter=Augmenter(inputs.thesaurus, config.encoder) if inputs.thesaurus else None,
        base=inputs.base,
        checkpoint_seconds=job.recovery.checkpoint_seconds,
    )


def fit(
    job: TrainJob, task: Task, budget: Budget, run: Run, folder: Place, shared: Sequence[Need]
) -> Progress:
    schedule, rows = task.schedule, sum(shard.rows for shard in task.train)
    smallest = rows // -(-rows // schedule.batch_size)
    require(
        smallest >= budget.workers,
        f"A batch of {smallest} cannot be shared by {budget.workers} workers. Raise batch_size.",
    )

    def attempt() -> None:
        crew = waiting.for_all(budget, job.hardware)
        visibility.check(shared)  # again, as these may be other nodes
        run.tag(asdict(crew))
        say(f"Training on {crew}: {schedule.steps:,} steps of {schedule.batch_size} rows.")
        with bar("Training", schedule.steps) as progress:
            watcher = Watcher(schedule, run, progress)
            ddp.run(partial(loop.fit, task), crew, folder, watcher.on_event)

    if not Progress.read(task.checkpoint).finished:
        retries.persevere(
            attempt, lambda: Progress.read(task.checkpoint).step, job.recovery.retries
        )
    return Progress.read(task.checkpoint)


def _quantize(
    corpus: Prepared, config: ModelConfig, folder: Place
) -> tuple[list[IdShard], list[IdShard]]:
    """The training and the validation shards."""
    train, validation = corpus.shards("train"), corpus.shards("validation")
    work = partial(ids.quantize, encoder=config.encoder, classes=config.labels, folder=folder)
    with bar("Quantizing"):
        shards = {shard.path.stem: shard for shard in datasets.map_items(work, train + validation)}
    return [shards[p.stem] for p in train], [shards[p.stem] for p in validation]
