"""Who wins a race: the fastest model, or blend, that the most accurate one does not clearly beat.

All have answered the same held-out rows, so they are compared row by row. That tells apart models
whose own intervals overlap.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from textray.training import metrics
from textray.training.metrics import Z, interval

LEAST_GAIN = 0.01  # as a share of the log loss; on many rows, even less would be beyond the noise


@dataclass(frozen=True)
class Answers:
    logits: np.ndarray  # [held-out rows, classes]
    rows_per_second: float


@dataclass(frozen=True)
class Standing:
    model: str
    temperatures: dict[str, float]  # by family
    accuracy: float  # under the class weights, if there are any
    interval: list[float]
    log_loss: float
    rows_per_second: float
    ties: bool  # with the most accurate


@dataclass(frozen=True)
class _Candidate:
    temperatures: dict[str, float]
    right: np.ndarray  # for each row, times its weight
    losses: np.ndarray  # the same
    rows_per_second: float

    def beats(self, other: "_Candidate") -> bool:
        gains = self.right - other.right
        return gains.sum() > 1e-9 and (_is_clear(gains) or self.explains_better_than(other))

    def explains_better_than(self, other: "_Candidate") -> bool:
        gains = other.losses - self.losses
        return gains.sum() > LEAST_GAIN * other.losses.sum() and _is_clear(gains)


def standings(
    answers: Mapping[str, Answers], labels: np.ndarray, class_weights: np.ndarray, blending: bool
) -> list[Standing]:
    """The winner, and then the others by accuracy."""
    weights = class_weights[labels] / class_weights[labels].mean()

    def candidate(*families: str) -> _Candidate:
        logits = [answers[family].logits for family in families]
        fitted = metrics.fit_temperatures(logits, labels)
        logs = log_softmax(metrics.blend_logits(logits, fitted), axis=1)
        return _Candidate(
            temperatures=dict(zip(families, fitted, strict=True)),
            right=weights * (logs.argmax(axis=1) == labels),
            losses=-weights * logs[np.arange(len(labels)), labels],
            rows_per_second=1 / sum(1 / answers[family].rows_per_second for family in families),
        )

    field = [candidate(family) for family in answers]
    blend = min(field, key=lambda each: each.losses.sum())
    while blending and (others := [f for f in answers if f not in blend.temperatures]):
        wider = [candidate(*blend.temperatures, family) for family in others]
        field += (wider := [each for each in wider if each.explains_better_than(blend)])
        if not wider:
            break
        blend = min(wider, key=lambda each: each.losses.sum())

    best, *_ = field = sorted(field, key=lambda each: (-each.right.sum(), each.losses.sum()))
    winner = max((c for c in field if not best.beats(c)), key=lambda each: each.rows_per_second)
    return [
        Standing(
            model="+".join(each.temperatures),
            temperatures=each.temperatures,
            accuracy=(accuracy := min(float(each.right.mean()), 1)),
            interval=interval(accuracy, len(labels)),
            log_loss=float(each.losses.mean()),
            rows_per_second=each.rows_per_second,
            ties=not best.beats(each),
        )
        for each in sorted(field, key=lambda each: each is not winner)
    ]


def _is_clear(gains: np.ndarray) -> bool:
    return bool(gains.mean() > Z * gains.std() / np.sqrt(len(gains)))
