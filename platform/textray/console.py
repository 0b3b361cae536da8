"""Messages, tables and progress bars for a running job. All of it goes to standard error."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

LOG_LINE_SECONDS = 30

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """Spell out the control characters in a user's text, which a terminal would obey."""
    return "".join(repr(c)[1:-1] if c < " " or "\x7f" <= c <= "\x9f" else c for c in text)


def say(message: str, style: str | None = None) -> None:
    """Print a message of one or more lines on standard error."""
    stderr.print("\n".join(map(printable, message.split("\n"))), style=style)


def counted(counts: Mapping[str, int]) -> str:
    """Describe counts of rejected rows by reason: `3 with no text, 1 with no label`."""
    return ", ".join(f"{count:,} with {reason}" for reason, count in counts.items()) or "none"


def duration(seconds: float) -> str:
    """Format seconds as `H:MM:SS`."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}"


def grid(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """Build a table in textray's style.

    A header that starts with `>` aligns its column to the right. If one starts with `~`, only that
    column wraps.
    """
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    one_wraps = any(header[0] == "~" for header in headers)
    for header in headers:
        table.add_column(
            header.lstrip(">~"),
            justify="right" if header[0] == ">" else "left",
            overflow="fold",
            no_wrap=one_wraps and header[0] != "~",
        )
    for row in rows:
        table.add_row(*map(printable, row))
    return table


@contextmanager
def bar(title: str, total: int | None = None) -> Iterator[Callable[[int, str], None]]:
    """Show a progress bar, and yield a function that takes the amount done and a status.

    Where standard error is no terminal, a line is printed now and then instead.
    """
    columns = [TextColumn(title), BarColumn(15), TextColumn("{task.description}", markup=False)]
    if not total:
        columns.append(TimeElapsedColumn())
    display = Progress(
        *columns,
        console=stderr,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=4,
        disable=not stderr.is_terminal,
    )
    task = display.add_task("starting", total=total)
    last_line = time.monotonic()

    def update(done: int, status: str) -> None:
        nonlocal last_line
        display.update(task, completed=done, description=status)
        if display.disable and time.monotonic() - last_line > LOG_LINE_SECONDS:
            last_line = time.monotonic()
            say(f"{title}: {status}")

    with display:
        yield update
