"""A recipe with its blanks filled in for one corpus: how long, how fast, and when to look."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from textray.corpus.labels import spelt_as, tidy
from textray.errors import require, suggest
from textray.jobs import Recipe
from textray.models.base import TrainingDefaults

WARM_UP = 0.1
SLACK = 0.05  # by which the clock may lead, so that a run that fits its time is not changed by it
LARGE, LARGE_BATCH = 500_000, 256  # rows. Past that batch, the rate grows as the batch's root.
# Between validations: so many rows, or if it is more so many steps. All workers wait for each one.
VALIDATE_ROWS, VALIDATE_STEPS = 500_000, 1950


@dataclass(frozen=True)
class Schedule:
    paper: bool
    epochs: int
    epoch_steps: int
    batch_size: int
    lr: float
    weight_decay: float
    label_smoothing: float
    noise: float
    validate_every: int
    patience: int
    seed: int

    @classmethod
    def of(cls, recipe: Recipe, rows: int, pace: TrainingDefaults) -> Self:
        paper = recipe.recipe == "paper"
        if paper:
            batch_size = recipe.batch_size or 128
            epoch_steps = recipe.epoch_steps or 5000
            epochs = recipe.epochs or 15
            lr, weight_decay, smoothing, noise = 0.01 * math.sqrt(batch_size / 128), 1e-5, 0.0, 0.0
        else:
            batch_size = recipe.batch_size or min(usual_batch(rows), pace.most_batch)
            epoch_steps = recipe.epoch_steps or math.ceil(rows / batch_size)
            epochs = recipe.epochs or min(
                max(round(pace.effort / math.sqrt(rows)), 2), pace.most_epochs
            )
            lr, weight_decay, smoothing = pace.lr, pace.weight_decay, pace.label_smoothing
            lr *= math.sqrt(max(min(batch_size, pace.most_batch) / LARGE_BATCH, 1))
            noise = pace.noise if rows < LARGE else 0.0

        looks = math.ceil(
            epoch_steps * batch_size / max(VALIDATE_ROWS, VALIDATE_STEPS * batch_size)
        )
        validate_every = recipe.validate_every or math.ceil(epoch_steps / looks)
        validations = epochs * math.ceil(epoch_steps / validate_every)
        return cls(
            paper=paper,
            epochs=epochs,
            epoch_steps=epoch_steps,
            batch_size=batch_size,
            lr=recipe.lr or lr,
            weight_decay=weight_decay if recipe.weight_decay is None else recipe.weight_decay,
            label_smoothing=smoothing,
            noise=noise if recipe.noise is None else recipe.noise,
            validate_every=validate_every,
            # Much of the gain comes as the rate falls, so a plateau must be long to end a run.
            patience=recipe.patience or max(5, validations // 3),
            seed=recipe.seed,
        )

    @property
    def steps(self) -> int:
        return self.epochs * self.epoch_steps

    def rate(self, step: int, spent: float = 0) -> float:
        """Halved every 3 epochs, 10 times, as in the papers; or a straight rise and fall.

        If the share of a time limit that is `spent` runs ahead of the steps, the rate follows it.
        """
        step = max(step, min(int((spent - SLACK) / (1 - SLACK) * self.steps), self.steps - 1))
        if self.paper:
            return self.lr / 2 ** min(step // (3 * self.epoch_steps), 10)
        rise = math.ceil(WARM_UP * self.steps)
        return self.lr * min((step + 1) / rise, (self.steps - step) / (self.steps - rise + 1))

    def validates_after(self, steps: int) -> bool:
        return steps % self.epoch_steps % self.validate_every == 0


def usual_batch(rows: int) -> int:
    """From a million rows it is 512, and doubles with each fourfold: 2,048 from 16 million."""
    if rows < LARGE:
        return 32 if rows < 5000 else 64
    batch_size, doubles_at = LARGE_BATCH, 2 * LARGE
    while rows >= doubles_at:
        batch_size, doubles_at = 2 * batch_size, 4 * doubles_at
    return batch_size


def class_weights(recipe: Recipe, labels: Sequence[str], class_rows: np.ndarray) -> np.ndarray:
    if recipe.class_weights == "balanced":
        return class_rows.sum() / (len(labels) * class_rows.clip(min=1))
    weights = np.ones(len(labels))
    for written, weight in (recipe.class_weights or {}).items():
        label = spelt_as(labels)(tidy(written) or "")
        require(
            label in labels, f"class_weights: no class is {written!r}. {suggest(label, labels)}"
        )
        weights[labels.index(label)] = weight
    return weights
