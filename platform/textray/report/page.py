"""An evaluation's HTML report: one page, with no script and nothing to fetch."""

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
MAX_CELLS = 5000  # that are drawn of a larger confusion matrix
MAX_PAIRS = 12  # in the list of the most confused classes


class Cell(NamedTuple):
    """One cell of the confusion matrix. The classes are given by their indices."""

    true: int
    predicted: int
    rows: int
    share: float  # of its true class


def render(
    evaluation: Evaluation, mistakes: Sequence[Mistake], model: str, data: str, quoting: bool
) -> str:
    """Return the report's HTML. Without `quoting`, it has no text of the data but its labels."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"shown": format, "counted": counted}
    source = resources.files(__package__).joinpath(TEMPLATE).read_text("utf-8")
    template = environment.from_string(source)
    cells = _cells(np.array(evaluation.confusion))
    return template.render(
        m=evaluation,
        model=model,
        data=data,
        mistakes=mistakes,
        quoting=quoting,
        labels=list(evaluation.classes),
        few=len(evaluation.classes) <= FEW_CLASSES,
        cells=cells[:MAX_CELLS],
        pairs=[cell for cell in cells if cell.true != cell.predicted][:MAX_PAIRS],
        interval=interval,
    )


def _cells(confusion: np.ndarray) -> list[Cell]:
    """Return the confusion matrix's cells that have rows, the fullest first."""
    totals = confusion.sum(axis=1)
    cells = []
    for true, predicted in np.argwhere(confusion).tolist():
        rows = int(confusion[true, predicted])
        cells.append(Cell(true, predicted, rows, share=rows / totals[true]))
    return sorted(cells, key=lambda cell: -cell.rows)
