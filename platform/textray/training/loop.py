"""The training loop. Every worker runs it; the first reports, and saves the checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import safetensors.torch
import torch

from textray.corpus.examples import Examples
from textray.corpus.ids import Augmenter, IdShard
from textray.inference import devices, network
from textray.inference.config import ModelConfig, StoredModel
from textray.inference.engine import Engine
from textray.places import Place
from textray.settings import Recovery
from textray.training import checkpoint
from textray.training.batches import Batches, first_rows, with_noise
from textray.training.checkpoint import Progress, Validated
from textray.training.learner import Learner
from textray.training.metrics import Metrics, Tally
from textray.training.schedule import Schedule

REPORT_SECONDS = 1.0
OBSERVED_ROWS = 2**20
CLOCK_STEPS = 10  # how often DDP workers compare clocks, for which all must wait


@dataclass(frozen=True)
class Task:
    config: ModelConfig
    schedule: Schedule
    class_weights: np.ndarray
    train: list[IdShard]
    validation: list[IdShard]
    checkpoint: Place  # a folder, for the best model and the latest state
    augmenter: Augmenter | None = None
    base: StoredModel | None = None  # whose weights to start from
    pretrained: Place | None = None  # the vectors that the network starts with
    checkpoint_seconds: float = Recovery.checkpoint_seconds
    pause_step: int | None = None
    pause_time: float | None = None  # as `time.time` counts
    seconds: float | None = None  # in which to end, with fewer steps if need be


@dataclass(frozen=True)
class Trained:
    """The steps since the last report."""

    step: int
    loss: float
    rows_per_second: float
    lr: float


@dataclass(frozen=True)
class Timed:
    """How fast one worker scored its validation rows."""

    step: int
    rows_per_second: float


Event = Trained | Timed | Validated


def fit(task: Task, device: torch.device, report: Callable[[Event], None]) -> None:
    """Train on from the checkpoint, if there is one.

    It ends with the schedule or its `seconds`, or when validation stops improving or the loss
    diverges. At a pause it validates, saves and returns, and another call goes on as if there had
    been none.
    """
    progress = Progress.read(task.checkpoint)
    schedule, learner = task.schedule, _learner(task, device, resuming=progress.step > 0)
    batches = Batches(
        task.train, schedule.batch_size, schedule.seed, schedule.paper, task.augmenter
    )
    parts = (shard.load().share(learner.rank, learner.workers) for shard in task.validation)
    validation = Examples.concatenate(list(parts))
    unknown, leads = task.config.encoder.unknown, learner.rank == 0
    if progress.step:
        _resume(task, learner, batches, progress)

    losses, rows, pausing = [], 0, False
    reported = saved = time.monotonic()
    began, now = _clock(task, learner), 0.0
    while not (progress.finished or pausing):
        step, spent = progress.step + 1, max(now - began, 0) / (task.seconds or math.inf)
        batch = with_noise(batches[step - 1], schedule.noise, unknown, schedule.seed, step)
        lr = schedule.rate(step - 1, spent)
        losses.append(learner.step(batch, step - 1, lr))
        progress, rows = replace(progress, step=step), rows + len(batch)

        if learner.workers == 1 or step % CLOCK_STEPS == 0:
            now = _clock(task, learner)
        pausing = step == task.pause_step or (task.pause_time is not None and now > task.pause_time)
        validating = pausing or spent >= 1 or schedule.validates_after(step)
        if validating or time.monotonic() - reported > REPORT_SECONDS:
            if leads:
                loss = torch.stack(losses).mean().item()
                report(Trained(step, loss, rows / (time.monotonic() - reported), lr))
            losses, rows, reported = [], 0, time.monotonic()
        if validating:
            metrics, speed = _validate(task, learner, validation)
            progress = _judge(task, progress, metrics, out_of_time=spent >= 1)
            if leads:
                report(Timed(step, speed))
            reported = time.monotonic()

        if leads and (validating or time.monotonic() - saved > task.checkpoint_seconds):
            checkpoint.save(task.checkpoint, progress, learner.state())
            _keep_if_best(task, learner, progress)
            saved = time.monotonic()
        if leads and validating and progress.last:
            report(progress.last)


def _learner(task: Task, device: torch.device, resuming: bool) -> Learner:
    torch.manual_seed(task.schedule.seed)
    net = network.build(task.config)
    net.initialise(task.schedule.paper)
    if not resuming and devices.rank_and_workers()[0] == 0:  # DDP hands its weights to the others
        if task.base:
            network.inherit(net, task.config.labels, task.base)
        elif task.pretrained:
            net.adopt(safetensors.torch.load(task.pretrained.read_bytes()))
        net.observe(first_rows(task.train, OBSERVED_ROWS))
    half, net = devices.mixed_precision(device), net.to(device)
    sample = task.train[0].load() if device.type == "cuda" else None  # a CPU gives no second try
    return Learner(task.config.family, net, task.schedule, task.class_weights, half, sample)


def _resume(task: Task, learner: Learner, batches: Batches, progress: Progress) -> None:
    # DDP regroups the gradients after its first step, and so sums them in another order.
    # With that step spent here, the next rounds just as it would have in an unbroken run.
    learner.step(batches[progress.step], progress.step - 1)
    learner.restore(checkpoint.load(task.checkpoint))
    if learner.rank == 0:
        _keep_if_best(task, learner, progress)


def _clock(task: Task, learner: Learner) -> float:
    """The time, the same on all workers. It stands still for a task that has no use for it."""
    if task.pause_time is None and task.seconds is None:
        return 0
    return max(learner.gather(time.time()))


def _keep_if_best(task: Task, learner: Learner, progress: Progress) -> None:
    """Always after the state is saved, which can then stand in for a model that was not."""
    if progress.best and progress.best.step == progress.step:
        network.store(task.config, learner.network).write(task.checkpoint)


def _validate(task: Task, learner: Learner, mine: Examples) -> tuple[Metrics, float]:
    """The metrics of all workers' rows, and the rows that this one scored in a second."""
    learner.pool_statistics()
    labels, tally, speed = task.config.labels, Tally(), 0.0
    if len(mine):
        engine = Engine(task.config.family, learner.network, learner.device)
        began = time.perf_counter()
        probabilities = engine.probabilities(mine.ids)
        speed = len(mine) / (time.perf_counter() - began)
        tally = Tally.of(probabilities, [labels[i] for i in mine.labels], labels)
    return sum(learner.gather(tally), Tally()).metrics(labels), speed


def _judge(task: Task, progress: Progress, metrics: Metrics, out_of_time: bool) -> Progress:
    def merit(measured: Metrics) -> tuple[float, float]:
        return measured.weighted_accuracy(task.class_weights), -measured.log_loss

    step, best, diverged = progress.step, progress.best, metrics.diverged
    gained = not diverged and (best is None or merit(metrics) > merit(best.metrics))
    last, stale = Validated(step, metrics, gained), 0 if gained else progress.stale + 1
    finished = (
        diverged or out_of_time or stale >= task.schedule.patience or step == task.schedule.steps
    )
    curve = progress.curve | {step: metrics.scalars("validation")}
    return Progress(step, last if gained else best, last, stale, finished, curve)
