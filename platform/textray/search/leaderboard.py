"""Trials as a table, for the terminal and for the saved copy."""

from collections.abc import Sequence

from textray.search.space import spelt
from textray.search.trials import Trial


def table(trials: Sequence[Trial]) -> tuple[list[str], list[list[str]]]:
    """Headers and rows. A header that starts with `>` is set to the right."""
    keys = list(dict.fromkeys(key for trial in trials for key in trial.params))
    headers = [">#", *keys, "status", ">accuracy", ">95% interval", ">params", ">rows/s"]
    rows = [
        [
            str(trial.number),
            *(spelt(trial.params[key]) if key in trial.params else "" for key in keys),
            trial.standing,
            f"{trial.validation_accuracy:.1%}" if trial.validation_interval else "",
            "-".join(f"{100 * end:.1f}" for end in trial.validation_interval or []),
            _rounded(trial.parameters) if trial.parameters else "",
            f"{trial.rows_per_second:,.0f}" if trial.rows_per_second else "",
        ]
        for trial in trials
    ]
    return headers, rows


def _rounded(count: int) -> str:
    return f"{count / 1e6:.1f}M" if count >= 1e6 else f"{count / 1e3:.0f}k"
