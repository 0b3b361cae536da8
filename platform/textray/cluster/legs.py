"""A trial's training from one pause to the next. It runs in the trial's process."""

import gc
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from textray import models
from textray.cluster import ddp, retries
from textray.cluster.resources import Workers
from textray.inference import devices
from textray.jobs import TrainJob
from textray.storage.paths import AnyPath
from textray.training import loop
from textray.training.checkpoint import Progress
from textray.training.loop import Event, TrainSpec


def train(
    task: TrainSpec, budget: Workers, scratch: AnyPath, tries: int, report: Callable[[Event], None]
) -> None:
    """One worker trains right here, since Ray Train takes seconds to start a group."""

    def in_a_group() -> None:
        if not _is_over(task):
            ddp.run(partial(loop.fit, task), budget, scratch, report)

    if budget.workers > 1:
        retries.persevere(in_a_group, lambda: Progress.read(task.checkpoint).step, tries)
    elif not _is_over(task):
        devices.dedicate_process(budget.threads)
        loop.fit(task, devices.choose(budget.device), report)
        gc.collect()  # a learner and its graphs refer to each other
        torch.cuda.empty_cache()  # other trials may share the card


def budget_for(job: TrainJob, budget: Workers) -> Workers:
    """Among networks on GPUs, a linear model's one worker still computes on its CPUs."""
    if budget.workers == 1 and models.device_for([job.model], job.hardware.device) == "cpu":
        return replace(budget, device="cpu")
    return budget


def _is_over(task: TrainSpec) -> bool:
    """As it is if a kill came between the checkpoint and the verdict."""
    progress = Progress.read(task.checkpoint)
    return progress.finished or progress.step == task.pause_step
