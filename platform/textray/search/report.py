"""What a search shows: its table of trials, live and at the end, and the files that it leaves."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import yaml
from rich.console import Group
from rich.live import Live
from rich.text import Text

from textray import console
from textray.clock import Clock
from textray.console import duration, say
from textray.jobs import FILE_SETTINGS, TuneJob
from textray.search import space
from textray.search.trials import Trial, ranked
from textray.storage import paths
from textray.storage.paths import AnyPath

FORMAT_VERSION = 1  # of the file of trials
JOB_FILE = "best.yaml"
TRIALS_FILE = "trials.json"

FIGURES = ["status", ">accuracy", ">params", ">rows/s"]  # headers, as `console.grid` takes them
COLUMN_GAP = 2  # characters
REFRESH_SECONDS = 0.5
MOST_LIVE_ROWS = 16


def trials_table(trials: Sequence[Trial], width: int) -> tuple[list[str], list[list[str]]]:
    """Return headers and rows. Each setting has a column if all fit, or else they share one."""
    searched = {key for trial in trials for key in trial.params}
    keys = sorted(searched, key=lambda key: (key != "model", key))
    headers = [">#", *keys, *FIGURES]
    rows = []
    for trial in trials:
        values = [space.as_typed(trial.params.get(key, "")) for key in keys]
        rows.append([str(trial.number), *values, *_figures(trial)])

    columns = zip((header.lstrip(">") for header in headers), *rows, strict=True)
    needed = sum(max(map(len, column)) + COLUMN_GAP for column in columns) + COLUMN_GAP
    if needed <= width:
        return headers, rows
    rows = [[str(trial.number), space.describe(trial.params), *_figures(trial)] for trial in trials]
    return [">#", "~settings", *FIGURES], rows


def with_margin(accuracy: float, interval: Sequence[float]) -> str:
    """Format an accuracy with its interval, as in `91.2% ±2.5`."""
    margin = max(abs(end - accuracy) for end in interval)
    return f"{accuracy:.1%} ±{100 * margin:.1f}"


class LiveTable:
    """Shows the trials as they run: in a table on a terminal, or in a log a line now and then."""

    def __init__(self, live: Live | None, clock: Clock, planned: int | None) -> None:
        self.live = live
        self.clock = clock
        self.planned = planned  # the number of trials, unless only the time limit will tell
        self.last_shown = time.monotonic()

    def show(self, trials: Sequence[Trial]) -> None:
        """Show how the trials stand, unless that was done a moment ago."""
        pause = REFRESH_SECONDS if self.live else console.LOG_LINE_SECONDS
        if time.monotonic() - self.last_shown < pause:
            return
        self.last_shown = time.monotonic()
        running = [trial for trial in trials if trial.status == "running"]
        ended = [trial for trial in ranked(trials) if trial.status != "running"]
        of_planned = f" of {self.planned}" if self.planned else ""
        of_limit = f" of {duration(self.clock.limit)}" if self.clock.limit else ""
        spent = duration(self.clock.spent())
        status = f"Searching: {len(ended)}{of_planned} ended, after {spent}{of_limit}."
        if self.live:
            rows = (running + ended)[:MOST_LIVE_ROWS]
            table = console.grid(*trials_table(rows, console.stderr.width))
            self.live.update(Group(Text(status), table), refresh=True)
        else:
            say(" ".join([status, *(f"Trial {t.number} is {t.status_text}." for t in running)]))

    def say_ended(self, trial: Trial) -> None:
        """Say how a trial ended, unless the table shows all of that."""
        title = f"Trial {trial.number}, {space.describe(trial.params)}: {trial.status_text}"
        if trial.reason:
            say(f"{title}. {trial.reason}", "yellow")
        elif not self.live:
            say(f"{title}, with validation accuracy {trial.validation_accuracy:.1%}.")


@contextmanager
def live_table(clock: Clock, planned: int | None) -> Iterator[LiveTable]:
    """Yield a `LiveTable`, and clear it from the terminal afterwards."""
    if not console.stderr.is_terminal:
        yield LiveTable(None, clock, planned)
        return
    with Live(
        console=console.stderr,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as live:
        yield LiveTable(live, clock, planned)


def write_files(
    folder: AnyPath, job: TuneJob, ranking: Sequence[Trial], name: str, base: str | None
) -> list[AnyPath]:
    """Write the winner's job file, every trial's record and the pictures. Return their paths."""
    from textray.search import pictures  # matplotlib takes a second to import

    records = {"trials": [asdict(trial) for trial in ranking]}
    files = {
        JOB_FILE: _job_file(job, ranking[0].params, name, base).encode(),
        TRIALS_FILE: paths.document(FORMAT_VERSION, records, indent=1).encode(),
        **dict(pictures.draw(job.space, ranking)),
    }
    for file, content in files.items():
        paths.write_file(folder / file, content)
    return [folder / file for file in files]


def _job_file(search: TuneJob, params: dict[str, Any], name: str, base: str | None) -> str:
    """Write down what decides a trial's model, and nothing of the search's limits or hardware."""
    job = space.job_at(search, params)
    searched = {key: value for key, value in params.items() if key != "model" and value is not None}
    settings = job.changes() | searched
    for key in settings.keys() & FILE_SETTINGS:
        settings[key] = paths.absolute(settings[key])
    content = {
        "command": "train",
        "data": [paths.absolute(each) for each in job.data],
        "validation": [paths.absolute(each) for each in job.validation],
        "test": [paths.absolute(each) for each in job.test],
        "model": job.model,
        "name": name,
        "from": base,
        "set": settings,
    }
    content = {key: value for key, value in content.items() if value}
    return yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)


def _figures(trial: Trial) -> list[str]:
    accuracy = ""
    if trial.validation_accuracy is not None and trial.validation_interval:
        accuracy = with_margin(trial.validation_accuracy, trial.validation_interval)
    count = trial.parameters
    size = f"{count / 1e6:.1f}M" if count >= 1e6 else f"{count / 1e3:.0f}k"
    speed = f"{trial.rows_per_second:,.0f}" if trial.rows_per_second else ""
    return [trial.status_text, accuracy, size, speed]
