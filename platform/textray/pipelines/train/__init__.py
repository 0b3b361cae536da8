"""Files to a registered model: prepare, quantize, fit, register, test."""

import time
from dataclasses import replace

from textray.cluster import resources, session
from textray.jobs import TrainJob
from textray.pipelines.actors import Pool
from textray.pipelines.train import (
    fitting,
    inputs,
    opening,
    pretraining,
    unfinished,
    watcher,
)
from textray.pipelines.train.closing import Closing, Training
from textray.pipelines.train.inputs import Inputs
from textray.pipelines.train.unfinished import RunRecord, Slot
from textray.search.clock import Clock
from textray.storage.folders import scratch
from textray.storage.paths import AnyPath
from textray.tracking import runs
from textray.training import checkpoint


def train(job: TrainJob) -> Training:
    clock, name = Clock(time.time(), job.budget), inputs.model_name(job)
    with unfinished.claimed(RunRecord, unfinished.key(job, name), job.recovery) as slot:
        found = inputs.gather(job, slot.record)
        with (
            session.as_needed(job.hardware, found.paths(), session.SMALL_TO_PREPARE),
            scratch(slot.storage, slot.folder) as folder,
        ):
            training = carry_out(found, name, slot, folder, clock)
        slot.end()
    return replace(training, seconds=round(clock.spent(), 2))


def carry_out(
    found: Inputs,
    name: str,
    slot: Slot[RunRecord],
    folder: AnyPath,
    clock: Clock,
    parent: str | None = None,
) -> Training:
    job, shared = found.job, found.shared(slot.storage, folder)
    hardware = resources.suited(job.hardware, [job.model])
    budget, scorers = resources.budget(hardware), Pool.fit(hardware)
    corpus = found.corpus(folder, budget, shared)
    if slot.gives_up_for(corpus):
        return carry_out(inputs.gather(job, None), name, slot, folder, clock, parent)

    with runs.started(name, slot.run_id, hardware.wait_minutes, parent) as run:
        record = opening.begin(found, corpus, slot, run)
        encoder, saved = record.config.encoder, slot.checkpoint(record)
        shards = fitting.quantize(corpus, encoder, folder)
        task = fitting.task(found, record.config, record.schedule, shards, saved)
        if not checkpoint.Progress.read(saved).step:
            task = replace(task, pretrained=pretraining.make(job, corpus, encoder, folder))
        end = fitting.fit(job, task, budget, run, folder, shared, clock)
        if end.best is None:
            slot.end()  # it diverged, and would again
        best = watcher.conclude(task.schedule, end)

        run.complete(end.curve)
        closing = Closing(found, corpus, corpus, scorers, run, slot.confirm, best.step)
        return closing.publish(checkpoint.best_model(task.checkpoint, task.config), name)
