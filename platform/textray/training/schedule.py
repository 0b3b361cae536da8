"""A recipe filled in for one corpus: the steps, the learning rate, and when to validate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from textray.corpus.labels import spelt_as, tidy
from textray.errors import require, suggest
from textray.jobs import Recipe
from textray.models.base import TrainingDefaults

WARM_UP = 0.1  # the share of the steps over which the learning rate rises
SLACK = 0.05  # by which the clock may lead, so that a run that fits its time is not changed by it
LARGE = 500_000  # rows, from which a corpus gets larger batches and no noise
LARGE_BATCH = 256  # past this batch size, the learning rate grows as its square root
# Between validations: so many rows, or if it is more so many steps. All workers wait for each one.
VALIDATE_ROWS, VALIDATE_STEPS = 500_000, 1950


@dataclass(frozen=True)
class Schedule:
    """Every number that the training loop needs."""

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
    def of(cls, recipe: Recipe, rows: int, defaults: TrainingDefaults) -> Self:
        """Fill in what the recipe leaves open, from the corpus's size and the family's defaults."""
        paper = recipe.recipe == "paper"
        if paper:
            batch_size = recipe.batch_size or 128
            epoch_steps = recipe.epoch_steps or 5000
            epochs = recipe.epochs or 15
            lr = 0.01 * math.sqrt(batch_size / 128)
            weight_decay = 1e-5
            smoothing = noise = 0.0
        else:
            batch_size = recipe.batch_size or min(usual_batch(rows), defaults.most_batch)
            epoch_steps = recipe.epoch_steps or math.ceil(rows / batch_size)
            usual_epochs = max(round(defaults.effort / math.sqrt(rows)), 2)
            epochs = recipe.epochs or min(usual_epochs, defaults.most_epochs)
            lr = defaults.lr * math.sqrt(max(min(batch_size, defaults.most_batch) / LARGE_BATCH, 1))
            weight_decay = defaults.weight_decay
            smoothing = defaults.label_smoothing
            noise = defaults.noise if rows < LARGE else 0.0

        validations_per_epoch = math.ceil(
            epoch_steps * batch_size / max(VALIDATE_ROWS, VALIDATE_STEPS * batch_size)
        )
        validate_every = recipe.validate_every or math.ceil(epoch_steps / validations_per_epoch)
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
        """The steps of the whole run."""
        return self.epochs * self.epoch_steps

    def rate(self, step: int, spent: float = 0) -> float:
        """Return the learning rate of a step.

        The papers halve it every 3 epochs, 10 times. By default it rises and falls in straight
        lines. If the share of a time limit that is `spent` runs ahead of the steps, the rate
        follows it.
        """
        step_by_clock = int((spent - SLACK) / (1 - SLACK) * self.steps)
        step = max(step, min(step_by_clock, self.steps - 1))
        if self.paper:
            return self.lr / 2 ** min(step // (3 * self.epoch_steps), 10)
        rise = math.ceil(WARM_UP * self.steps)
        return self.lr * min((step + 1) / rise, (self.steps - step) / (self.steps - rise + 1))

    def validates_after(self, steps: int) -> bool:
        """Whether a validation is due once so many steps are done."""
        return steps % self.epoch_steps % self.validate_every == 0


def usual_batch(rows: int) -> int:
    """Return the default batch size for a corpus of so many rows.

    From a million rows it is 512, and doubles with each fourfold: 2,048 from 16 million.
    """
    if rows < LARGE:
        return 32 if rows < 5000 else 64
    batch_size = LARGE_BATCH
    doubles_at = 2 * LARGE
    while rows >= doubles_at:
        batch_size *= 2
        doubles_at *= 4
    return batch_size


def class_weights(recipe: Recipe, labels: Sequence[str], class_rows: np.ndarray) -> np.ndarray:
    """Return each class's weight in the loss. A weight for an unknown class is refused."""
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
