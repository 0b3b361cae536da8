"""Asynchronous successive halving (ASHA; Li et al., 2020), in the form that stops trials.

A verdict follows from the trials' records alone, so a search that resumes judges as it would have.
"""

import math
from collections.abc import Iterable

import numpy as np

from textray.search.trials import Trial
from textray.training.metrics import Metrics, interval

REDUCTION = 3  # one in so many goes on


def rungs(grace: float, steps: int) -> list[int]:
    """The steps at which a trial is judged: after the grace period, and at each doubling of it."""
    shares = (grace * 2**i for i in range(math.ceil(-math.log2(grace))))
    return sorted({math.ceil(share * steps) for share in shares} - {steps})


def mark(metrics: Metrics, class_weights: np.ndarray) -> float:
    """A trial's result at a rung. Those that have learned nothing yet all tie, and so go on."""
    weighted = class_weights * [scores.rows for scores in metrics.classes.values()]
    _, lucky_guess = interval(float(weighted.max() / weighted.sum()), metrics.rows)
    return max(metrics.weighted_accuracy(class_weights), lucky_guess)


def falls_behind(trial: Trial, trials: Iterable[Trial]) -> bool:
    """Whether it misses the best third of those that have reached its latest rung, itself too.

    Only trials that plan as many rows are compared. A shorter one has lowered its rate sooner, and
    would look better at every rung that the two share.
    """
    rung = len(trial.rungs) - 1
    earlier = [
        other.rungs[rung]
        for other in trials
        if other.number != trial.number
        and other.rows_planned == trial.rows_planned
        and other.status not in ("diverged", "failed")
        and len(other.rungs) > rung
    ]
    ahead = sum(theirs > trial.rungs[rung] for theirs in earlier)
    return ahead >= max((len(earlier) + 1) // REDUCTION, 1)
