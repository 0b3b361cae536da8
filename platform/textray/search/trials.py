"""What is known of a trial, and how trials rank.

Asynchronous successive halving (ASHA; Li et al., 2020), in the form that stops trials.

A verdict follows from the trials' records alone, so a search that resumes judges as it would have.

Trials as a table.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from textray.search.space import Params, describe, spelt
from textray.training.metrics import Metrics, interval

Status = Literal["running", "finished", "stopped", "out of time", "diverged", "failed"]


@dataclass(frozen=True)
class Trial:
    number: int
    params: Params
    run_id: str
    status: Status = "running"
    reason: str | None = None
    validation_accuracy: float | None = None  # of its best checkpoint, as are the next three
    validation_interval: list[float] | None = None
    validation_log_loss: float | None = None
    merit: float = 0  # accuracy, weighted by the search's class weights
    parameters: int = 0
    rows_per_second: float = 0  # one worker's scoring, in its fastest validation
    steps: int = 0
    rows_seen: int = 0
    rows_planned: int = 0
    rungs: list[float] = field(default_factory=list)  # its mark at each that it has reached
    curve: list[tuple[int, float]] = field(default_factory=list)  # accuracy by rows seen

    @property
    def has_model(self) -> bool:
        return self.status in ("finished", "stopped", "out of time")

    @property
    def standing(self) -> str:
        """Its status, with how far it got if that is not the end."""
        if self.status == "running":
            return (
                f"running, {self.rows_seen / self.rows_planned:.0%}" if self.steps else "starting"
            )
        if self.status in ("stopped", "out of time"):
            return f"{self.status} at {self.rows_seen / self.rows_planned:.0%}"
        return self.status


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """The best first, of those that ended with a model. Log loss breaks ties."""
    return sorted(trials, key=lambda t: (not t.has_model, -t.merit, t.validation_log_loss or 0))


def leader(trials: Iterable[Trial]) -> Trial | None:
    return next((trial for trial in ranked(trials) if trial.has_model), None)


def within_noise(one: Trial, other: Trial) -> bool:
    """Whether Newcombe's 95% interval for the gap in accuracy holds zero.

    It takes the two for independent. Models err on many of the same rows, so this is cautious.
    """
    low, high = sorted((one, other), key=lambda trial: trial.validation_accuracy or 0)
    assert low.validation_interval and high.validation_interval
    a, b = low.validation_accuracy or 0, high.validation_accuracy or 0
    return b - a <= math.hypot(low.validation_interval[1] - a, b - high.validation_interval[0])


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


FIGURES = ["status", ">accuracy", ">params", ">rows/s"]
GAP = 2  # characters beside a column


def table(trials: Sequence[Trial], width: int) -> tuple[list[str], list[list[str]]]:
    """Headers and rows. Each setting has a column if they all fit, or else they share one."""
    keys = sorted(
        {key for trial in trials for key in trial.params}, key=lambda k: (k != "model", k)
    )
    headers = [">#", *keys, *FIGURES]
    rows = [
        [str(t.number), *(spelt(t.params.get(key, "")) for key in keys), *_figures(t)]
        for t in trials
    ]
    columns = zip((header.lstrip(">") for header in headers), *rows, strict=True)
    if sum(max(map(len, column)) + GAP for column in columns) + GAP <= width:
        return headers, rows
    rows = [[str(t.number), describe(t.params), *_figures(t)] for t in trials]
    return [">#", "~settings", *FIGURES], rows


def with_margin(accuracy: float, interval: Sequence[float]) -> str:
    return f"{accuracy:.1%} ±{100 * max(abs(end - accuracy) for end in interval):.1f}"


def _figures(trial: Trial) -> list[str]:
    accuracy, count, speed = "", trial.parameters, trial.rows_per_second
    if trial.validation_accuracy is not None and trial.validation_interval:
        accuracy = with_margin(trial.validation_accuracy, trial.validation_interval)
    size = f"{count / 1e6:.1f}M" if count >= 1e6 else f"{count / 1e3:.0f}k"
    return [trial.standing, accuracy, size, f"{speed:,.0f}" if speed else ""]
