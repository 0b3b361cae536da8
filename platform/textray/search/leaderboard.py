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


def _figures(trial: Trial) -> list[str]:
    accuracy, count, speed = "", trial.parameters, trial.rows_per_second
    if (measured := trial.validation_accuracy) is not None and trial.validation_interval:
        margin = max(abs(end - measured) for end in trial.validation_interval)
        accuracy = f"{measured:.1%} ±{100 * margin:.1f}"
    size = f"{count / 1e6:.1f}M" if count >= 1e6 else f"{count / 1e3:.0f}k"
    return [trial.standing, accuracy, size, f"{speed:,.0f}" if speed else ""]
