"""The driver's view of a training run: a progress bar, MLflow's curves, and the verdict."""

import math
import time
from collections.abc import Callable

from textray.console import duration, say
from textray.errors import TextrayError
from textray.tracking.runs import Run
from textray.training.checkpoint import Progress, Validated
from textray.training.loop import Checked, Event, Timed, Trained
from textray.training.metrics import Metrics
from textray.training.schedule import Schedule


class Watcher:
    def __init__(self, schedule: Schedule, run: Run, progress: Callable[[int, str], None]) -> None:
        self.schedule, self.run, self.progress = schedule, run, progress
        self.first: tuple[int, float] | None = None  # step and time, once start-up is over

    def on_event(self, event: Event) -> None:
        log(self.run, event)
        if isinstance(event, Trained):
            self._trained(event)
        elif isinstance(event, Validated):
            self._validated(event)

    def _trained(self, event: Trained) -> None:
        step, now = event.step, time.monotonic()
        self.first = self.first or (step, now)
        status = (
            f"epoch {math.ceil(step / self.schedule.epoch_steps)}/{self.schedule.epochs}, "
            f"loss {event.loss:.3f}, {event.rows_per_second:,.0f} rows/s"
        )
        if step > self.first[0]:
            pace = (now - self.first[1]) / (step - self.first[0])
            status += f", {duration(pace * (self.schedule.steps - step))} left"
        self.progress(step, status)

    def _validated(self, event: Validated) -> None:
        say(
            f"Epoch {_epoch(self.schedule, event.step)}: "
            f"validation accuracy {event.metrics.accuracy:.1%}, "
            f"log loss {event.metrics.log_loss:.3f}" + " (best)" * event.best
        )


def log(run: Run, event: Event) -> None:
    match event:
        case Trained(step, loss, speed, lr):
            run.log({"train_loss": loss, "rows_per_second": speed, "lr": lr}, step)
        case Timed(step, speed):
            run.log({"scored_rows_per_second": speed}, step)
        case Checked(_, way, note):
            run.tag({"step": way})
            if note:
                say(note, "yellow")
        case Validated(step, metrics):
            run.log(metrics.scalars("validation"), step, at_once=True)


def conclude(schedule: Schedule, end: Progress) -> Validated:
    """The validation of the model that was kept, with a word on how the run ended."""
    best, last = end.best, end.last
    lower_rate = f"Try a lower rate, such as --set lr={min(schedule.lr / 4, 1e-3):.2g}."
    if best is None or last is None:
        raise TextrayError(f"Training diverged: the loss is not a number. {lower_rate}")
    if last.metrics.diverged:
        say(f"Training diverged in epoch {_epoch(schedule, last.step)}. {lower_rate}", "yellow")
    elif last.step < schedule.steps and end.stale >= schedule.patience:
        say(f"Stopped early, with no gain in {schedule.patience} validations.")
    elif last.step < schedule.steps:
        say(f"The budget had room for {last.step:,} of the {schedule.steps:,} steps.")
    say(f"Kept the model of epoch {_epoch(schedule, best.step)}.")
    return best


def warn_of_chance(metrics: Metrics) -> None:
    majority = max(scores.rows for scores in metrics.classes.values()) / metrics.rows
    if metrics.accuracy <= majority + math.sqrt(majority * (1 - majority) / metrics.rows):
        say(
            f"The model is no better than always naming the commonest class ({majority:.1%}). "
            "Check the columns, or give it more rows or --epochs.",
            "yellow",
        )


def _epoch(schedule: Schedule, step: int) -> str:
    return f"{round(step / schedule.epoch_steps, 2):g}"
