"""The report: one page, with no script and nothing to fetch."""

from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import jinja2
import numpy as np

from textray.console import counted
from textray.report.evaluation import Evaluation, Mistake
from textray.training.metrics import interval

TEMPLATE = "page.html.jinja"
FEW_CLASSES = 16  # up to which the confusion matrix is a table of numbers
MOST_CELLS, MOST_PAIRS = 5000, 12


class Cell(NamedTuple):
    true: int
    predicted: int
    rows: int
    share: float  # of its true class


def render(
    measured: Evaluation, mistakes: Sequence[Mistake], model: str, data: str, quoting: bool
) -> str:
    """Without `quoting`, the page has no text of the data but its labels."""
    pages = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters |= {"shown": format, "counted": counted}
    template = pages.from_string(resources.files(__package__).joinpath(TEMPLATE).read_text("utf-8"))
    cells = _cells(np.array(measured.confusion))
    return template.render(
        m=measured,
        model=model,
        data=data,
        mistakes=mistakes,
        quoting=quoting,
        labels=list(measured.classes),
        few=len(measured.classes) <= FEW_CLASSES,
        cells=cells[:MOST_CELLS],
        pairs=[cell for cell in cells if cell.true != cell.predicted][:MOST_PAIRS],
        interval=interval,
    )


def _cells(confusion: np.ndarray) -> list[Cell]:
    """Those that have rows, the fullest first."""
    totals, places = confusion.sum(axis=1), np.argwhere(confusion).tolist()
    cells = (Cell(i, j, int(confusion[i, j]), confusion[i, j] / totals[i]) for i, j in places)
    return sorted(cells, key=lambda cell: -cell.rows)
