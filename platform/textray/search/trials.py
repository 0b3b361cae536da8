"""What is known of a search's trials, how they rank, and which of them are stopped early.

Trials are stopped by asynchronous successive halving (ASHA; Li et al., 2020). At a few steps, its
rungs, a trial is compared with those that got there before it. The decision follows from the
trials' records alone, so a search that resumes decides as it would have.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from textray.training.metrics import Metrics, interval

Params = dict[str, Any]  # a value for each setting that is searched
Status = Literal["running", "finished", "stopped", "out of time", "diverged", "failed"]

REDUCTION = 3  # one trial in so many goes on at a rung


@dataclass(frozen=True)
class Trial:
    """One trial's record, as it is saved and as `--json` shows it."""

    number: int
    params: Params
    run_id: str
    status: Status = "running"
    reason: str | None = None
    validation_accuracy: float | None = None  # of its best checkpoint, as are the next three
    validation_interval: list[float] | None = None
    validation_log_loss: float | None = None
    merit: float = 0  # what trials are ranked by: accuracy, under the search's class weights
    parameters: int = 0
    rows_per_second: float = 0  # one worker's scoring, in its fastest validation
    steps: int = 0
    rows_seen: int = 0
    rows_planned: int = 0
    rungs: list[float] = field(default_factory=list)  # its score at each that it has reached
    curve: list[tuple[int, float]] = field(default_factory=list)  # accuracy by rows seen

    @property
    def has_model(self) -> bool:
        """Whether it has ended with a model that can win."""
        return self.status in ("finished", "stopped", "out of time")

    @property
    def status_text(self) -> str:
        """Its status, with how far it got if that is not the end."""
        if self.status == "running" and not self.steps:
            return "starting"
        if self.status == "running":
            return f"running, {self.rows_seen / self.rows_planned:.0%}"
        if self.status in ("stopped", "out of time"):
            return f"{self.status} at {self.rows_seen / self.rows_planned:.0%}"
        return self.status


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """Sort trials with the best first, and those with no model last. Log loss breaks ties."""
    return sorted(trials, key=lambda t: (not t.has_model, -t.merit, t.validation_log_loss or 0))


def leader(trials: Iterable[Trial]) -> Trial | None:
    """Return the best trial that has ended with a model, if there is one."""
    return next((trial for trial in ranked(trials) if trial.has_model), None)


def within_noise(one: Trial, other: Trial) -> bool:
    """Return whether Newcombe's 95% interval for the gap in accuracy holds zero.

    It takes the two for independent. Models err on many of the same rows, so this is cautious.
    """
    worse, better = sorted((one, other), key=lambda trial: trial.validation_accuracy or 0)
    assert worse.validation_interval and better.validation_interval
    low = worse.validation_accuracy or 0
    high = better.validation_accuracy or 0
    noise = math.hypot(worse.validation_interval[1] - low, high - better.validation_interval[0])
    return high - low <= noise


def rung_steps(grace: float, steps: int) -> list[int]:
    """Return the steps at which a trial is judged: after its grace period, and at each doubling."""
    shares = (grace * 2**i for i in range(math.ceil(-math.log2(grace))))
    return sorted({math.ceil(share * steps) for share in shares} - {steps})


def rung_score(metrics: Metrics, class_weights: np.ndarray) -> float:
    """Return a trial's score at a rung. Those that have learned nothing all tie, and so go on."""
    weighted = class_weights * [scores.rows for scores in metrics.classes.values()]
    _, lucky_guess = interval(float(weighted.max() / weighted.sum()), metrics.rows)
    return max(metrics.weighted_accuracy(class_weights), lucky_guess)


def falls_behind(trial: Trial, trials: Iterable[Trial]) -> bool:
    """Return whether it misses the best third of those at its latest rung, itself included.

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
