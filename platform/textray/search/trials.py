"""What is known of a trial, and how trials rank."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from textray.search.space import Params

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
