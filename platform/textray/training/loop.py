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

from textray.clock import Clock
from textray.corpus.ids import Augmenter, IdShard
from textray.inference import devices, network
from textray.inference.config import ModelConfig, StoredModel
from textray.inference.engine import Engine
from textray.jobs import Recovery
from textray.models.packed.network import has_fixed_shapes
from textray.storage.paths import AnyPath
from textray.text.ragged import Examples
from textray.training import checkpoint, startup
from textray.training.batches import Batches, Noise, Share, ahead, in_order
from textray.training.checkpoint import Progress, Validated
from textray.training.metrics import Metrics, MetricSums
from textray.training.schedule import Schedule
from textray.training.step import Backward, TrainStep

REPORT_SECONDS = 1.0
STEPS_AHEAD = 8  # that the host prepares while a GPU works
CLOCK_STEPS = 10  # how often DDP workers compare clocks, for which all must wait


@dataclass(frozen=True)
class TrainSpec:
    """All that a worker needs to train one network."""

    config: ModelConfig
    schedule: Schedule
    class_weights: np.ndarray
    train: list[IdShard]
    validation: list[IdShard]
    checkpoint: AnyPath  # a folder, for the best model and the latest state
    augmenter: Augmenter | None = None
    base: StoredModel | None = None  # whose weights to start from
    pretrained: AnyPath | None = None  # a file of the vectors that the network starts with
    checkpoint_seconds: float = Recovery.checkpoint_seconds
    pause_step: int | None = None
    pause_after_seconds: float = math.inf  # with the schedule left as it is
    finish_within_seconds: float = math.inf  # with fewer steps if need be


@dataclass(frozen=True)
class Trained:
    """An event that sums up the steps since the last one."""

    step: int
    loss: float
    rows_per_second: float
    lr: float


@dataclass(frozen=True)
class Timed:
    """An event that says how fast one worker scored its validation rows."""

    step: int
    rows_per_second: float


@dataclass(frozen=True)
class WayChosen:
    """An event that names the way to step that the start-up check chose on a GPU."""

    step: int
    way: str
    note: str | None  # if a way that should have been better was not taken


Event = Trained | Timed | Validated | WayChosen


def fit(spec: TrainSpec, device: torch.device, report: Callable[[Event], None]) -> None:
    """Train on from the checkpoint, if there is one.

    It ends with the schedule or its time limit, or when validation stops improving or the loss
    diverges. At a pause it validates, saves and returns, and another call goes on as if there had
    been none.
    """
    clock = Clock()
    schedule = spec.schedule
    progress = Progress.read(spec.checkpoint)
    if progress.finished or progress.step == spec.pause_step:
        return

    trainer = _new_trainer(spec, device, resuming=progress.step > 0)
    noise = Noise(schedule.noise, spec.config.encoder.unknown)
    batches = Batches(
        spec.train, schedule.batch_size, schedule.seed, schedule.paper, spec.augmenter, noise
    )
    share_at = partial(batches.share, rank=trainer.rank, workers=trainer.workers)
    if progress.step:
        trainer.restore(checkpoint.load(spec.checkpoint))
        if trainer.rank == 0:
            _keep_if_best(spec, trainer, progress)
    if trainer.can_capture:
        _choose_way(spec, trainer, share_at, progress.step, report)

    def prepare(step: int) -> tuple[list[Backward], int]:
        share = share_at(step)
        return trainer.prepare(share), len(share.batch_labels)

    # On a CPU, a second thread would only take a core from the first.
    steps_ahead = STEPS_AHEAD if has_fixed_shapes(device) else 0
    with closing(ahead(prepare, range(progress.step, schedule.steps), steps_ahead)) as prepared:
        _train(spec, trainer, prepared, progress, clock, report)


def _train(
    spec: TrainSpec,
    trainer: TrainStep,
    prepared: Iterator[tuple[list[Backward], int]],
    progress: Progress,
    clock: Clock,
    report: Callable[[Event], None],
) -> None:
    is_first = trainer.rank == 0
    shares = [shard.load().share(trainer.rank, trainer.workers) for shard in spec.validation]
    validation = Examples.concatenate(shares)

    limit = _TimeLimit(spec, clock, progress.time_share)
    losses = []
    rows = 0
    reported = saved = time.monotonic()
    pausing = False
    while not (progress.finished or pausing):
        pieces, batch_rows = next(prepared)
        lr = spec.schedule.rate(progress.step, limit.share_spent)
        losses.append(trainer.learn(pieces, progress.step, lr))
        rows += batch_rows
        step = progress.step + 1
        progress = replace(progress, step=step, time_share=limit.share_spent)

        out_of_time = limit.share_spent >= 1  # so this step had the schedule's lowest rate
        if trainer.workers == 1 or step % CLOCK_STEPS == 0:
            limit.read_clock()
        pausing = step == spec.pause_step or limit.must_pause
        validating = pausing or out_of_time or spec.schedule.validates_after(step)
        if validating or time.monotonic() - reported > REPORT_SECONDS:
            if is_first:
                loss = torch.stack(losses).mean().item()
                report(Trained(step, loss, rows / (time.monotonic() - reported), lr))
            losses = []
            rows = 0
            reported = time.monotonic()
        if validating:
            metrics, speed = _validate(spec, trainer, validation)
            progress = _after_validation(spec, progress, metrics, out_of_time)
            if is_first:
                report(Timed(step, speed))
            reported = time.monotonic()

        if is_first and (validating or time.monotonic() - saved > spec.checkpoint_seconds):
            checkpoint.save(spec.checkpoint, progress, trainer.state())
            _keep_if_best(spec, trainer, progress)
            saved = time.monotonic()
        if is_first and validating and progress.last:
            report(progress.last)


class _TimeLimit:
    """The spec's time limits, read so that all workers agree on them.

    The share of the time that is spent drives the learning rate. After a restart it goes on from
    the checkpoint's share, and spreads the rest over the new time limit, so the rate does not jump
    up. If it is resumed with no limit, the rate follows the steps alone.
    """

    def __init__(self, spec: TrainSpec, clock: Clock, share_before: float) -> None:
        self.spec = spec
        self.clock = clock
        self.share_before = share_before if spec.finish_within_seconds < math.inf else 0
        self.share_spent = self.share_before
        self.must_pause = False
        self.first_step_at = self._spent()
        # Setting up takes from the time, but never more than half of it.
        self.seconds = max(
            spec.finish_within_seconds - self.first_step_at, spec.finish_within_seconds / 2
        )

    def read_clock(self) -> None:
        spent = self._spent()
        self.must_pause = spent > self.spec.pause_after_seconds
        share_of_the_rest = (spent - self.first_step_at) / self.seconds
        self.share_spent = self.share_before + (1 - self.share_before) * share_of_the_rest

    def _spent(self) -> float:
        if min(self.spec.finish_within_seconds, self.spec.pause_after_seconds) == math.inf:
            return 0  # which spares the workers waiting for each other
        return max(devices.gather(self.clock.spent()))


def _new_trainer(spec: TrainSpec, device: torch.device, resuming: bool) -> TrainStep:
    torch.manual_seed(spec.schedule.seed)
    net = network.build(spec.config)
    net.initialise(spec.schedule.paper)
    rank, workers = devices.rank_and_workers()
    if not resuming and rank == 0:  # it hands its weights to the others
        if spec.base:
            network.inherit(net, spec.config.labels, spec.base)
        elif spec.pretrained:
            net.adopt(safetensors.torch.load(spec.pretrained.read_bytes()))
    if not resuming and net.counts_rows:
        net.observe(in_order(spec.train, rank, workers), partial(devices.add_up, device=device))
    elif not resuming and rank == 0:
        net.observe(in_order(spec.train))
    half = devices.mixed_precision(device)
    # Only a GPU is probed for the rows that fit, since a CPU gives no second try.
    sample = spec.train[0].load() if device.type == "cuda" else None
    return TrainStep(
        spec.config.family, net.to(device), spec.schedule, spec.class_weights, half, sample
    )


def _choose_way(
    spec: TrainSpec,
    trainer: TrainStep,
    share_at: Callable[[int], Share],
    step: int,
    report: Callable[[Event], None],
) -> None:
    """Give the trainer the fastest way to step that passes the start-up check."""
    samples = [share_at(step + i).rows for i in range(startup.SAMPLE_STEPS)]
    steps_left = (spec.pause_step or spec.schedule.steps) - step
    seconds_left = min(spec.finish_within_seconds, spec.pause_after_seconds)
    selection = startup.choose_way(trainer, samples, steps_left, seconds_left)
    if trainer.rank == 0:
        report(WayChosen(step, selection.name, selection.note))


def _keep_if_best(spec: TrainSpec, trainer: TrainStep, progress: Progress) -> None:
    """Save the model if this step's is the best. Call it after the state is saved.

    If a crash comes between the two, the state then stands in for the model.
    """
    if progress.best and progress.best.step == progress.step:
        network.store(spec.config, trainer.network).write(spec.checkpoint)


def _validate(spec: TrainSpec, trainer: TrainStep, own_rows: Examples) -> tuple[Metrics, float]:
    """Return the metrics of all workers' rows, and the rows that this one scored in a second."""
    trainer.synchronise()
    labels = spec.config.labels
    sums = MetricSums()
    speed = 0.0
    if len(own_rows):
        engine = Engine(spec.config.family, trainer.network, trainer.device)
        began = time.perf_counter()
        probabilities = engine.probabilities(own_rows.ids)
        speed = len(own_rows) / (time.perf_counter() - began)
        sums = MetricSums.of(probabilities, [labels[i] for i in own_rows.labels], labels)
    return sum(devices.gather(sums), MetricSums()).metrics(labels), speed


def _after_validation(
    spec: TrainSpec, progress: Progress, metrics: Metrics, out_of_time: bool
) -> Progress:
    """Record a validation, and decide whether it is the best and whether training is over."""

    def objective(measured: Metrics) -> tuple[float, float]:
        return measured.weighted_accuracy(spec.class_weights), -measured.log_loss

    is_better = progress.best is None or objective(metrics) > objective(progress.best.metrics)
    last = Validated(progress.step, metrics, best=is_better and not metrics.diverged)
    stale = 0 if last.best else progress.stale + 1
    is_last_step = progress.step == spec.schedule.steps
    return replace(
        progress,
        best=last if last.best else progress.best,
        last=last,
        stale=stale,
        finished=is_last_step or out_of_time or metrics.diverged or stale >= spec.schedule.patience,
        curve=progress.curve | {progress.step: metrics.scalars("validation")},
    )
