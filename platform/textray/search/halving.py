"""Asynchronous successive halving (ASHA; Li et al., 2020), in the form that stops trials.

A verdict follows from the trials' records alone, so a search that resumes judges as it would have.
"""

import math
from collections.abc import Iterable

import numpy as np

from textray.search.trials import Trial

KEPT = 1 / 3


def rungs(grace: float, steps: int) -> list[int]:
    """The steps at which a trial is judged: after the grace period, and at each doubling of it."""
    shares = (grace * 2**i for i in range(math.ceil(-math.log2(grace))))
    return sorted({math.ceil(share * steps) for share in shares} - {steps})


def falls_behind(trial: Trial, trials: Iterable[Trial]) -> bool:
    """At its latest rung, against those that got there before it.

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
    return bool(earlier and trial.rungs[rung] < np.quantile(earlier, 1 - KEPT))
