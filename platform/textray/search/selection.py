"""Who wins a race: the cheapest model, or blend, that the most accurate one does not clearly beat.

All have answered the same held-out rows, so they are compared row by row. That tells apart models
whose own intervals overlap. Cost is a fixed estimate and not the measured speed, so that a seed
fixes the winner.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from textray.training.metrics import Z, blend_logits, fit_temperatures, interval

LEAST_GAIN = 0.01  # as a share of the log loss; on many rows, even less would be beyond the noise


@dataclass(frozen=True)
class HeldOutLogits:
    """One candidate's answers, and what they cost."""

    logits: np.ndarray  # [held-out rows, classes]
    rows_per_second: float  # as it was measured, for the user to see
    cost: float  # the estimated time for a row


@dataclass(frozen=True)
class LeaderboardRow:
    """How one model or blend did on the held-out rows."""

    model: str
    temperatures: dict[str, float]  # by family
    accuracy: float  # under the class weights, if there are any
    interval: list[float]
    log_loss: float
    rows_per_second: float
    ties: bool  # with the most accurate


def leaderboard(
    answers: Mapping[str, HeldOutLogits],
    labels: np.ndarray,
    class_weights: np.ndarray,
    may_blend: bool,
) -> list[LeaderboardRow]:
    """Return the winner, and then the other models and blends by accuracy."""
    row_weights = class_weights[labels] / class_weights[labels].mean()

    def blend_of(families: Sequence[str]) -> _Blend:
        logits = [answers[family].logits for family in families]
        temperatures = fit_temperatures(logits, labels)
        log_probabilities = log_softmax(blend_logits(logits, temperatures), axis=1)
        return _Blend(
            temperatures=dict(zip(families, temperatures, strict=True)),
            right=row_weights * (log_probabilities.argmax(axis=1) == labels),
            losses=-row_weights * log_probabilities[np.arange(len(labels)), labels],
            rows_per_second=1 / sum(1 / answers[family].rows_per_second for family in families),
            cost=sum(answers[family].cost for family in families),
        )

    blends = [blend_of([family]) for family in answers]
    if may_blend:
        blends += _grow(min(blends, key=_Blend.loss), list(answers), blend_of)

    blends.sort(key=lambda blend: (-blend.right.sum(), blend.loss()))
    most_accurate = blends[0]
    tied = [blend for blend in blends if not most_accurate.beats(blend)]
    winner = min(tied, key=lambda blend: blend.cost)
    others = [blend for blend in blends if blend is not winner]
    return [blend.row(ties=blend in tied) for blend in [winner, *others]]


@dataclass(frozen=True, eq=False)
class _Blend:
    """The result of one model, or of the sum of several models' logits."""

    temperatures: dict[str, float]
    right: np.ndarray  # for each row, its weight if it is answered rightly, or else 0
    losses: np.ndarray  # for each row, times its weight
    rows_per_second: float
    cost: float

    def loss(self) -> float:
        return float(self.losses.sum())

    def beats(self, other: "_Blend") -> bool:
        gains = self.right - other.right
        is_ahead = gains.sum() > 1e-9
        return is_ahead and (_is_clear(gains) or self.has_clearly_lower_loss_than(other))

    def has_clearly_lower_loss_than(self, other: "_Blend") -> bool:
        gains = other.losses - self.losses
        return gains.sum() > LEAST_GAIN * other.loss() and _is_clear(gains)

    def row(self, ties: bool) -> LeaderboardRow:
        accuracy = min(float(self.right.mean()), 1)
        return LeaderboardRow(
            model="+".join(self.temperatures),
            temperatures=self.temperatures,
            accuracy=accuracy,
            interval=interval(accuracy, len(self.right)),
            log_loss=float(self.losses.mean()),
            rows_per_second=self.rows_per_second,
            ties=ties,
        )


def _grow(
    blend: _Blend, families: list[str], blend_of: Callable[[Sequence[str]], _Blend]
) -> list[_Blend]:
    """Add one family at a time for as long as that clearly helps. Return each blend that did."""
    helpful: list[_Blend] = []
    while True:
        unused = [family for family in families if family not in blend.temperatures]
        wider = [blend_of([*blend.temperatures, family]) for family in unused]
        better = [each for each in wider if each.has_clearly_lower_loss_than(blend)]
        if not better:
            return helpful
        helpful += better
        blend = min(better, key=_Blend.loss)


def _is_clear(gains: np.ndarray) -> bool:
    """Return whether the mean gain is above 0 by 1.96 of its standard errors."""
    return bool(gains.mean() > Z * gains.std() / np.sqrt(len(gains)))
