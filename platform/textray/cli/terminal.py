"""Lines, tables and JSON on standard output."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console

from textray import console
from textray.console import printable

MOST_ROWS = 30

stdout = Console(markup=False, highlight=False, emoji=False)


def line(text: str = "") -> None:
    print(printable(text), flush=True)


def table(headers: Sequence[str], rows: Sequence[Sequence[str]], most: int = MOST_ROWS) -> None:
    grid = console.grid(headers, rows[:most])
    if len(rows) > most:
        grid.caption = f"and {len(rows) - most:,} more: see --json"
    stdout.print(grid)


def as_object(value: Any) -> None:
    print(json.dumps(value, default=asdict))
