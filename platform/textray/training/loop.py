"""The training loop. Every worker runs it; the first reports, and saves the checkpoints."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import safetensors.torch
import torch

from textray.corpus.ids import Augmenter, IdShard
from textray.inference import devices, network
from textray.inference.config import ModelConfig, StoredModel
from textray.inference.engine import Engine
from textray.jobs import Recovery
from textray.models.packed.network import has_fixed_shapes
from textray.storage.paths import AnyPath
from textray.text.ragged import Examples
from textray.training import checkpoint, startup
from textray.training.batches import Batches, Noise, Share, ahead, first_rows
from textray.training.checkpoint import Progress, Validated
from textray.training.metrics import Metrics, MetricSums
from textray.training.schedule import Schedule
from textray.training.step import Backward, TrainStep

REPORT_SECONDS = 1.0
STEPS_AHEAD = 8  # that the host prepares while a GPU works
OBSERVED_ROWS = 2**20
CLOCK_STEPS = 10  # how often DDP workers compare clocks, for which all must wait


@dataclass(frozen=True)
class TrainSpec:
    config: ModelConfig
    schedule: Schedule
    class_weights: np.ndarray
    train: list[IdShard]
    validation: list[IdShard]
    checkpoint: AnyPath  # a folder, for the best model and the latest state
    augmenter: Augmenter | None = None
    base: StoredModel | None = None  # whose weights to start from
    pretrained: AnyPath | None = None  # the vectors that the network starts with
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


@dataclass(frozen=True)
class Checked:
    """The way to step that the start-up check chose on a GPU."""

    step: int
    way: str
    note: str | None  # if a way that should have been better was not taken


Event = Trained | Timed | Validated | Checked


def fit(task: TrainSpec, device: torch.device, report: Callable[[Event], None]) -> None:
    """Train on from the checkpoint, if there is one.

    It ends with the schedule or its `seconds`, or when validation stops improving or the loss
    diverges. At a pause it validates, saves and returns, and another call goes on as if there had
    been none.
    """
    progress, schedule = Progress.read(task.checkpoint), task.schedule
    learner = _learner(task, device, resuming=progress.step > 0)
    noise = Noise(schedule.noise, task.config.encoder.unknown)
    batches = Batches(
        task.train, schedule.batch_size, schedule.seed, schedule.paper, task.augmenter, noise
    )
    share_at = partial(batches.share, rank=learner.rank, workers=learner.workers)
    if progress.step:
        learner.restore(checkpoint.load(task.checkpoint))
        if learner.rank == 0:
            _keep_if_best(task, learner, progress)
    if learner.can_capture:
        task = _check_ways(task, learner, share_at, progress.step, report)

    def prepare(step: int) -> tuple[list[Backward], int]:
        share = share_at(step)
        return learner.prepare(share), len(share.batch_labels)

    steps = range(progress.step, schedule.steps)
    # On a CPU, a second thread would only take a core from the first.
    prepared = ahead(prepare, steps, STEPS_AHEAD if has_fixed_shapes(device) else 0)
    with closing(prepared):
        _train(task, learner, prepared, progress, report)


def _train(
    task: TrainSpec,
    learner: TrainStep,
    prepared: Iterator[tuple[list[Backward], int]],
    progress: Progress,
    report: Callable[[Event], None],
) -> None:
    schedule, leads = task.schedule, learner.rank == 0
    parts = (shard.load().share(learner.rank, learner.workers) for shard in task.validation)
    validation = Examples.concatenate(list(parts))

    losses, rows, pausing = [], 0, False
    reported = saved = time.monotonic()
    began, now = _clock(task), 0.0
    while not (progress.finished or pausing):
        step, spent = progress.step + 1, max(now - began, 0) / (task.seconds or math.inf)
        (pieces, batch_rows), lr = next(prepared), schedule.rate(step - 1, spent)
        losses.append(learner.learn(pieces, step - 1, lr))
        progress, rows = replace(progress, step=step), rows + batch_rows

        if learner.workers == 1 or step % CLOCK_STEPS == 0:
            now = _clock(task)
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


def _learner(task: TrainSpec, device: torch.device, resuming: bool) -> TrainStep:
    torch.manual_seed(task.schedule.seed)
    net = network.build(task.config)
    net.initialise(task.schedule.paper)
    if not resuming and devices.rank_and_workers()[0] == 0:  # it hands its weights to the others
        if task.base:
            network.inherit(net, task.config.labels, task.base)
        elif task.pretrained:
            net.adopt(safetensors.torch.load(task.pretrained.read_bytes()))
        net.observe(first_rows(task.train, OBSERVED_ROWS))
    half, net = devices.mixed_precision(device), net.to(device)
    sample = task.train[0].load() if device.type == "cuda" else None  # a CPU gives no second try
    return TrainStep(task.config.family, net, task.schedule, task.class_weights, half, sample)


def _check_ways(
    task: TrainSpec,
    learner: TrainStep,
    share_at: Callable[[int], Share],
    step: int,
    report: Callable[[Event], None],
) -> TrainSpec:
    """Give the learner its fastest way, and return the task with the time that is left."""
    began = _clock(task)
    shares = [share_at(step + i).rows for i in range(startup.SAMPLE_STEPS)]
    most_seconds = min(task.seconds or math.inf, (task.pause_time or math.inf) - began)
    steps = (task.pause_step or task.schedule.steps) - step
    selection = startup.choose_way(learner, shares, steps, most_seconds)
    if learner.rank == 0:
        report(Checked(step, selection.name, selection.note))
    if task.seconds is None:
        return task
    return replace(task, seconds=max(task.seconds - (_clock(task) - began), task.seconds / 2))


def _clock(task: TrainSpec) -> float:
    """The time, the same on all workers. It stands still for a task that has no use for it."""
    if task.pause_time is None and task.seconds is None:
        return 0
    return max(devices.gather(time.time()))


def _keep_if_best(task: TrainSpec, learner: TrainStep, progress: Progress) -> None:
    """Always after the state is saved, which can then stand in for a model that was not."""
    if progress.best and progress.best.step == progress.step:
        network.store(task.config, learner.network).write(task.checkpoint)


def _validate(task: TrainSpec, learner: TrainStep, mine: Examples) -> tuple[Metrics, float]:
    """The metrics of all workers' rows, and the rows that this one scored in a second."""
    learner.synchronise()
    labels, tally, speed = task.config.labels, MetricSums(), 0.0
    if len(mine):
        engine = Engine(task.config.family, learner.network, learner.device)
        began = time.perf_counter()
        probabilities = engine.probabilities(mine.ids)
        speed = len(mine) / (time.perf_counter() - began)
        tally = MetricSums.of(probabilities, [labels[i] for i in mine.labels], labels)
    return sum(devices.gather(tally), MetricSums()).metrics(labels), speed


def _judge(task: TrainSpec, progress: Progress, metrics: Metrics, out_of_time: bool) -> Progress:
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
