"""Classification metrics, and temperature scaling (Guo et al., 2017).

Metrics are kept as sums, so that any split of the rows among workers gives the same result.
Temperatures are fitted for one model, or for the members of a blend at once.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from textray.corpus.labels import order

Z = 1.96  # for 95%
CONFIDENCE_BINS = 15
CONFIDENCE_EDGES = np.linspace(0, 1, CONFIDENCE_BINS + 1)
LEAST_PROBABILITY = 1e-15  # what the log loss charges for a label that the model does not have

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.01, 100  # the bounds of a temperature
MOST_LOGITS = 2**21  # of each model; plenty for one number


@dataclass(frozen=True)
class ClassMetrics:
    """How well one class is predicted."""

    rows: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Metrics:
    """How well a model does on some labelled rows."""

    rows: int
    accuracy: float
    macro_f1: float
    log_loss: float
    ece: float
    classes: dict[str, ClassMetrics]
    confusion: list[list[int]]  # [true][predicted], in the order of `classes`
    unknown_labels: list[str]  # in the data but not in the model; their rows count as errors
    rejected: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Rebuild the metrics from what `asdict` made of them."""
        classes = {label: ClassMetrics(**each) for label, each in content["classes"].items()}
        return cls(**{**content, "classes": classes})

    @property
    def diverged(self) -> bool:
        """Whether the loss is NaN or infinite."""
        return not np.isfinite(self.log_loss)

    def weighted_accuracy(self, class_weights: np.ndarray) -> float:
        """Return the accuracy with each row counted by its class's weight.

        With class weights, plain accuracy would choose the model that heeds them least.
        """
        confusion = np.array(self.confusion)
        return float(class_weights @ confusion.diagonal() / (class_weights @ confusion.sum(axis=1)))

    def scalars(self, prefix: str) -> dict[str, float]:
        """Return the overall figures, under names such as `validation_accuracy`."""
        names = "accuracy", "macro_f1", "log_loss", "ece"
        return {f"{prefix}_{name}": getattr(self, name) for name in names}


@dataclass(frozen=True)
class MetricSums:
    """The sums that metrics are computed from. Those of any sets of rows add up."""

    pairs: Counter[tuple[str, str]] = field(default_factory=Counter)  # true, predicted
    loss: float = 0.0
    # For each bin of confidence, the sum of confidences less the number of right answers.
    overconfidence: np.ndarray = field(default_factory=lambda: np.zeros(CONFIDENCE_BINS))

    @classmethod
    def of(cls, probabilities: np.ndarray, truth: Sequence[str], labels: Sequence[str]) -> Self:
        """Sum up some rows. `labels` names the columns of `probabilities`."""
        index = {label: i for i, label in enumerate(labels)}
        true = np.array([index.get(label, -1) for label in truth], int)
        predicted = probabilities.argmax(axis=1)
        confidence = probabilities.max(axis=1)
        of_truth = np.where(true >= 0, probabilities[np.arange(len(true)), true], 0)
        bins = np.digitize(confidence, CONFIDENCE_EDGES[1:-1])
        return cls(
            pairs=Counter(zip(truth, (labels[i] for i in predicted), strict=True)),
            loss=-float(np.log(of_truth.clip(min=LEAST_PROBABILITY), dtype=float).sum()),
            overconfidence=np.bincount(bins, confidence - (predicted == true), CONFIDENCE_BINS),
        )

    @property
    def labels(self) -> set[str]:
        """The true labels that have been seen."""
        return {true for true, _ in self.pairs}

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.pairs + other.pairs,
            self.loss + other.loss,
            self.overconfidence + other.overconfidence,
        )

    def metrics(self, labels: Sequence[str]) -> Metrics:
        """Compute the metrics of a model that has these labels."""
        unknown = sorted(self.labels - set(labels), key=order)
        index = {label: i for i, label in enumerate([*labels, *unknown])}
        confusion = np.zeros((len(index), len(index)), int)
        for (true, predicted), count in self.pairs.items():
            confusion[index[true], index[predicted]] = count

        right = confusion.diagonal()
        actual = confusion.sum(axis=1)
        predictions = confusion.sum(axis=0)
        precision = right / predictions.clip(min=1)
        recall = right / actual.clip(min=1)
        f1 = 2 * right / (actual + predictions).clip(min=1)
        rows = int(actual.sum())
        return Metrics(
            rows=rows,
            accuracy=float(right.sum() / rows),
            macro_f1=float(f1[actual + predictions > 0].mean()),
            log_loss=self.loss / rows,
            ece=float(np.abs(self.overconfidence).sum() / rows),
            classes={
                label: ClassMetrics(
                    rows=int(actual[i]),
                    precision=float(precision[i]),
                    recall=float(recall[i]),
                    f1=float(f1[i]),
                )
                for label, i in index.items()
            },
            confusion=confusion.tolist(),
            unknown_labels=unknown,
        )


def interval(accuracy: float, rows: int) -> list[float]:
    """Return Wilson's 95% interval for an accuracy, which stays sound near 100% and on few rows."""
    centre = accuracy + Z**2 / (2 * rows)
    spread = Z * math.sqrt(accuracy * (1 - accuracy) / rows + Z**2 / (4 * rows**2))
    return [min(max((centre + side) / (1 + Z**2 / rows), 0), 1) for side in (-spread, spread)]


def fit_temperatures(logits: Sequence[np.ndarray], labels: np.ndarray) -> list[float]:
    """Return the temperatures at which the sum of the models' logits best fits held-out labels.

    The labels are smoothed by about one row's worth, as by Platt (1999). Otherwise a few rows that
    are all right would make any model certain.
    """
    classes = logits[0].shape[1]
    rows = min(len(labels), MOST_LOGITS // classes)
    logits = [each[:rows] for each in logits]
    labels = labels[:rows]
    smoothing = 2 / (rows + 2)

    def loss(scales: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(blend_logits(logits, 1 / scales), axis=1)
        errors = np.exp(logs) - smoothing / classes
        errors[np.arange(rows), labels] -= 1 - smoothing
        value = -(1 - smoothing) * logs[np.arange(rows), labels].mean() - smoothing * logs.mean()
        return value, np.array([np.vdot(errors, each) for each in logits]) / rows

    start = np.full(len(logits), 1 / len(logits))
    bounds = [(1 / MAX_TEMPERATURE, 1 / MIN_TEMPERATURE)] * len(logits)
    scales = minimize(loss, start, jac=True, bounds=bounds).x
    return (1 / scales).tolist()


def blend_logits(
    logits: Sequence[np.ndarray], temperatures: Sequence[float] | np.ndarray
) -> np.ndarray:
    """Return the sum of the models' logits, each divided by its temperature."""
    terms = (each / np.float64(t) for each, t in zip(logits, temperatures, strict=True))
    return sum(terms, np.zeros(logits[0].shape))
