"""The labels in one cell, which may be a list, an object, or several names joined by a separator.

A cell gives any number of labels. It is for the caller to reject a row with none, or with several.
"""

import ast
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

from textray.corpus.content import STRUCTURE

SEVERAL = "several labels"
UNREADABLE = "an object that names no label"

SEPARATORS = ",|;"
DECIMAL_COMMA = re.compile(r"\d,[05]")  # half stars, as much of Europe writes them
ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([-\d.]+)""")
# The keys that lead to the labels in the exports of Label Studio, doccano and their kin.
WAYS_IN = ("result", "value", "choices", "labels", "label", "taxonomy", "rating", "name")


class Unreadable(ValueError):
    """A cell holds an object in which no label can be found."""


@dataclass(frozen=True)
class LabelForm:
    """How a column writes its labels, where one cell alone cannot tell."""

    one_hot: bool = False  # whether [0, 1] is class 1, and not the two classes 0 and 1
    separator: str = ""  # that joins labels in the sample
    single: frozenset[str] = frozenset()  # the labels that stand alone in the sample

    @classmethod
    def of(cls, sample: Sequence[str]) -> Self:
        """Tell the form from a sample of a column's values."""
        distinct = set(sample)
        lists = [_parse(value) for value in distinct if STRUCTURE.fullmatch(value)]
        if lists and all(map(_is_one_hot, lists)) and len(set(map(len, lists))) == 1:
            return cls(one_hot=True)
        separator = next((each for each in SEPARATORS if _joins(each, distinct)), "")
        single = frozenset(v for v in distinct if not any(each in v for each in SEPARATORS))
        return cls(separator=separator, single=single)

    def labels(self, cell: str) -> list[str]:
        """List the different labels in a cell."""
        cell = cell.strip()
        value = _parse(cell) if STRUCTURE.fullmatch(cell) else cell
        if isinstance(value, str):
            found = self._split(value)
        elif self.one_hot and _is_one_hot(value):
            found = [str(number) for number, item in enumerate(value) if item]
        else:
            try:
                found = _unwrap(value)
            except RecursionError:
                raise Unreadable from None
        return list(dict.fromkeys(found))

    def _split(self, cell: str) -> list[str]:
        for separator in SEPARATORS:
            if separator in cell:
                pieces = _pieces(cell, separator)
                all_known = self.single.issuperset(pieces) and not DECIMAL_COMMA.fullmatch(cell)
                if separator == self.separator or all_known:
                    return pieces
        return [cell]


def _pieces(cell: str, separator: str) -> list[str]:
    return [piece.strip() for piece in cell.split(separator) if piece.strip()]


def _joins(separator: str, distinct: set[str]) -> bool:
    """Whether a separator joins labels: most values that have it are made of pieces that recur.

    `Food, Drink & Tobacco` is one name, and so is the path `Shop|Phones`.
    """
    joined = [_pieces(value, separator) for value in distinct if separator in value]
    if all(DECIMAL_COMMA.fullmatch(value) for value in distinct if separator in value):
        return False
    made_of_labels = sum(distinct.issuperset(pieces) for pieces in joined)
    mostly_labels = sum(any(piece in distinct for piece in pieces[1:]) for pieces in joined)
    return made_of_labels > 0 and mostly_labels > len(joined) / 2


def _parse(cell: str) -> Any:
    """Parse a list or an object as JSON, Python or NumPy prints it. Any other text stays text."""
    try:
        return json.loads(cell)
    except RecursionError:
        return {"": None}
    except ValueError:
        pass
    if cell.startswith("[") and not ITEM.sub("", cell[1:-1]).strip(", \n"):
        return [_item(*groups) for groups in ITEM.findall(cell)]
    try:
        return ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return cell


def _item(single_quoted: str, double_quoted: str, number: str) -> str | int:
    if re.fullmatch(r"[01](\.0*)?", number):
        return int(number[0])
    return single_quoted or double_quoted or number


def _is_one_hot(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 1 and all(item in (0, 1) for item in value)


def _unwrap_each(items: Collection[Any]) -> list[str]:
    """List the labels of some items. One with none, such as a comment, may stand beside others."""
    found = []
    unreadable = 0
    for item in items:
        try:
            found += _unwrap(item)
        except Unreadable:
            unreadable += 1
    if unreadable and not found:
        raise Unreadable
    return found


def _unwrap(value: Any) -> list[str]:
    if value is None:
        return []
    if isinstance(value, list | tuple | set):
        return _unwrap_each(value)
    if not isinstance(value, dict):
        return [value if isinstance(value, str) else json.dumps(value, default=str)]
    if value.get("was_cancelled"):
        return []
    if "start" in value and "end" in value:  # it labels a span, and not the text
        raise Unreadable
    way_in = next((key for key in WAYS_IN if key in value), None)
    scores = [score for score in value.values() if score is not None]
    are_scores = all(isinstance(score, int | float) and 0 <= score <= 1 for score in scores)
    if way_in and not (way_in == "name" and are_scores):
        return _unwrap(value[way_in])
    if not are_scores or (value and not scores):
        raise Unreadable
    return [str(name) for name, score in value.items() if score and score >= 0.5]  # spaCy's `cats`
