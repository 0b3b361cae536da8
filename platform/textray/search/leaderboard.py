"""Trials as a table."""

from collections.abc import Sequence

from textray.search.space import describe, spelt
from textray.search.trials import Trial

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
