"""The training loop. Every worker runs it; the first reports, and saves the best model."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from textray.corpus.ids import Augmenter, IdShard
from textray.inference import devices, network
from textray.inference.config import ModelConfig
from textray.inference.engine import Engine
from textray.training.batches import Batches, with_noise
from textray.training.learner import Learner
from textray.training.metrics import Metrics, Tally
from textray.training.schedule import Schedule

REPORT_SECONDS = 1.0


@dataclass(frozen=True)
class Task:
    config: ModelConfig
    schedule: Schedule
    class_weights: np.ndarray
    train: list[IdShard]
    validation: list[IdShard]
    checkpoint: Path
    augmenter: Augmenter | None = None


@dataclass(frozen=True)
class Trained:
    """The steps since the last report."""

    step: int
    loss: float
    rows_per_second: float


@dataclass(frozen=True)
class Validated:
    step: int
    metrics: Metrics
    best: bool  # and so saved


Event = Trained | Validated


def fit(task: Task, device: torch.device, report: Callable[[Event], None]) -> None:
    """Train to the schedule's end, or until validation stops improving or the loss diverges."""
    schedule = task.schedule
    torch.manual_seed(schedule.seed)
    net = network.build(task.config)
    net.initialise(schedule.paper)
    half = devices.mixed_precision(device)
    learner = Learner(task.config.family, net.to(device), schedule, task.class_weights, half)
    torch.manual_seed(schedule.seed + 1 + learner.rank)  # each worker draws its own dropout
    batches = Batches(
        task.train, schedule.batch_size, schedule.seed, schedule.paper, task.augmenter
    )
    unknown = task.config.encoder.alphabet.other

    best, stale = (-math.inf, -math.inf), 0
    losses, rows, since = [], 0, time.monotonic()
    for step in range(1, schedule.steps + 1):
        batch = with_noise(batches[step - 1], schedule.noise, unknown, schedule.seed, step)
        losses.append(learner.step(batch, step - 1))
        rows += len(batch)

        validating = schedule.validates_after(step)
        if validating or time.monotonic() - since > REPORT_SECONDS:
            if learner.rank == 0:
                loss = torch.stack(losses).mean().item()
                report(Trained(step, loss, rows / (time.monotonic() - since)))
            losses, rows, since = [], 0, time.monotonic()
        if not validating:
            continue

        metrics = _validate(task, learner)
        diverged = not math.isfinite(metrics.log_loss)
        merit = _weighted_accuracy(metrics, task.class_weights), -metrics.log_loss
        best, stale = (merit, 0) if merit > best and not diverged else (best, stale + 1)
        if learner.rank == 0:
            if not stale:
                network.store(task.config, net).write(task.checkpoint)
            report(Validated(step, metrics, best=not stale))
        if diverged or stale >= schedule.patience:
            return
        since = time.monotonic()


def _validate(task: Task, learner: Learner) -> Metrics:
    learner.pool_statistics()
    engine = Engine(task.config.family, learner.network, learner.device)
    labels, tally = task.config.labels, Tally()
    for shard in task.validation:
        if mine := shard.load().share(learner.rank, learner.workers):
            truth = [labels[i] for i in mine.labels]
            tally += Tally.of(engine.probabilities(mine.ids), truth, labels)
    return sum(learner.gather(tally), Tally()).metrics(labels)


def _weighted_accuracy(metrics: Metrics, class_weights: np.ndarray) -> float:
    """With class weights, plain accuracy would choose the checkpoint that heeds them least."""
    confusion = np.array(metrics.confusion)
    return float(class_weights @ confusion.diagonal() / (class_weights @ confusion.sum(axis=1)))
