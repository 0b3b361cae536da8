"""What a search shows while it runs: a live table, or in a log file a line now and then."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.text import Text

from textray import console
from textray.console import duration, say
from textray.search import space
from textray.search.clock import Clock
from textray.search.trials import Trial, ranked

REFRESH_SECONDS = 0.5
MOST_ROWS = 16


class Board:
    def __init__(self, live: Live | None, clock: Clock, planned: int | None) -> None:
        self.live, self.clock, self.planned = live, clock, planned
        self.shown = time.monotonic()

    def show(self, trials: Sequence[Trial]) -> None:
        pause = REFRESH_SECONDS if self.live else console.LOG_LINE_SECONDS
        if time.monotonic() - self.shown < pause:
            return
        self.shown = time.monotonic()
        running = [trial for trial in trials if trial.status == "running"]
        ended = [trial for trial in ranked(trials) if trial.status != "running"]
        status = f"Searching: {len(ended)}{f' of {self.planned}' * bool(self.planned)} ended"
        status += f", after {duration(self.clock.spent())}"
        status += f" of {duration(self.clock.budget)}." if self.clock.budget else "."
        if self.live:
            rows = (running + ended)[:MOST_ROWS]
            grid = console.grid(*trials.table(rows, console.stderr.width))
            self.live.update(Group(Text(status), grid), refresh=True)
        else:
            say(" ".join([status, *(f"Trial {t.number} is {t.standing}." for t in running)]))

    def ended(self, trial: Trial) -> None:
        title = f"Trial {trial.number}, {space.describe(trial.params)}: {trial.standing}"
        if trial.reason:
            say(f"{title}. {trial.reason}", "yellow")
        elif not self.live:
            say(f"{title}, with validation accuracy {trial.validation_accuracy:.1%}.")

    def died(self, trial: Trial) -> None:
        say(f"Trial {trial.number} lost its process, and goes on from its checkpoint.", "yellow")


@contextmanager
def shown(clock: Clock, planned: int | None) -> Iterator[Board]:
    if not console.stderr.is_terminal:
        yield Board(None, clock, planned)
        return
    with Live(
        console=console.stderr,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as live:
        yield Board(live, clock, planned)
