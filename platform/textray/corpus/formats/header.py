"""Finding a table's header, or that it has none, by comparing a row with the rows below it."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from textray.corpus.columns import BODIES, LABELS, TITLES, Hints, name_key, name_words, unnamed
from textray.corpus.content import PATTERNS, Content, Kind, count_words, is_missing
from textray.corpus.labels import tidy
from textray.errors import TextrayError

SAMPLE_ROWS = 200  # read to tell a table's layout
HEADER_WITHIN = 20  # rows
ZHANG_NAMES = {2: ("text",), 3: ("title", "text"), 4: ("title", "text", "answer")}
NAME_WORDS = {*BODIES, *TITLES, *LABELS, "id", "name", "type", "date", "feedback", "notes"}
NUMBERED_NAME = re.compile(r"[A-Za-z_ ]+\d\d?")  # such as v1, which looks like an id
IDENTIFIER = re.compile(r"[A-Za-z]+(_\w+|\d\d?)")
RARELY = 0.1


class Row(NamedTuple):
    """One of a table's first rows, cut into cells. None of these rows is blank."""

    cells: list[str]
    start: int  # where it lies in its file, in the format's own unit
    end: int


@dataclass(frozen=True)
class Header:
    """A table's column names, and where its records start."""

    names: tuple[str, ...]
    start: int
    records: list[Row]  # those of the sample that have the usual width
    is_written: bool = True  # if not, the names are made up
    names_a_text: bool = False
    is_doubtful: bool = False  # whether it could as well be a record

    def content(self, index: int) -> Content:
        """Return what a column holds in the sample."""
        return _content(self.records, index)

    def check_certain(self, file: str) -> None:
        """Ask the user about a first row that may be a header or a record."""
        if self.is_doubtful:
            text = max(range(len(self.names)), key=lambda i: len(self.content(i).counts))
            raise TextrayError(
                f"{file} starts with {', '.join(map(repr, self.names))}, which could be a header "
                f"or a record. If it is a header, pass --text {shlex.quote(self.names[text])}. "
                f"If the file has no header, pass --text {text + 1}."
            )


def evenness(rows: Sequence[Row]) -> float:
    """Return the share of rows that have the usual number of cells, if that is more than one."""
    width = usual_width(rows)
    return sum(len(row.cells) == width > 1 for row in rows) / max(len(rows), 1)


def usual_width(rows: Sequence[Row]) -> int:
    """Return the commonest number of cells among the rows that have several, or else 1."""
    widths = Counter(len(row.cells) for row in reversed(rows) if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def naming_row(rows: Sequence[Row], hints: Hints) -> Row | None:
    """Find a row near the top that names a text column. One with several cells comes first."""
    found = [row for row in rows[:HEADER_WITHIN] if _names_a_text(row, rows, hints)]
    return min(found, key=lambda row: len(row.cells) == 1, default=None)


def find_header(rows: Sequence[Row], hints: Hints) -> Header:
    """Find the header: the row that names a text, or else the first full row, if it is no record.

    Titles above it are passed over. A record never is, even above a header that sorting has moved.
    """
    width = usual_width(rows)
    regular = [row for row in rows if len(row.cells) == width]
    if named := naming_row(rows, hints):
        above = [row for row in rows if row.start < named.start]
        below = [row for row in regular if row.start > named.start]
        is_moved = above and all(_is_full(row, named) and _has_label(row, below) for row in above)
        start = above[0].start if is_moved else named.end
        return Header(_names(named, below), start, below, names_a_text=True)

    first = next((row for row in regular if _is_full(row, row)), regular[0])
    below = [row for row in regular if row.start > first.start and row.cells != first.cells]
    is_header = _is_header(first, below, hints)
    if is_header is not False:
        return Header(_names(first, below), first.end, below, is_doubtful=is_header is None)
    start = next(row.start for row in rows if len(row.cells) > 1 or width == 1)
    filled = [i for row in regular for i, cell in enumerate(row.cells, 1) if cell.strip()]
    names = tuple(unnamed(number) for number in range(1, max(*filled, min(width, 2)) + 1))
    return Header(names, start, regular, is_written=False)


def as_zhang(header: Header, has_class_names: bool = False) -> Header | None:
    """Name the columns of a table in Zhang's layout: no header, a class number, and then texts."""
    width = len(header.names)
    numbered = [row for row in header.records if (tidy(row.cells[0]) or "").isdecimal()]
    if header.is_written or width not in ZHANG_NAMES or len(numbered) <= len(header.records) / 2:
        return None
    are_texts = all(_is_text(header.content(i), alone=width == 2) for i in range(1, width))
    if not (has_class_names or are_texts):
        return None
    start = next(row.start for row in header.records if _is_full(row, row) or row in numbered)
    return Header(("label", *ZHANG_NAMES[width]), start, header.records, is_written=False)


def _names_a_text(row: Row, rows: Sequence[Row], hints: Hints) -> bool:
    """Whether a row has the name of a text column, and not a label or a text that reads like one.

    `question` may be a label, and then other rows have it too. `Review` may be a whole text.
    """
    named = [i for i, cell in enumerate(row.cells) if hints.names_a_text(cell[:200])]
    if not named:
        return False
    names = [cell.strip("\ufeff ") for cell in row.cells]
    others = [each for each in rows if [cell.strip("\ufeff ") for cell in each.cells] != names]
    if any(name_key(names[i]) in ("text", *hints.names) for i in named) and row is rows[0]:
        return True
    if all(_recurs(row, i, others) for i in named):
        return False
    is_below_a_row = any(_is_full(each, row) for each in others if each.start < row.start)
    if is_below_a_row and len(names) == 1:
        return name_key(names[0]) in ("text", *hints.names)
    may_be_record = is_below_a_row or any(map(str.isdecimal, names))
    return not (may_be_record and _votes(row, others) < 0)


def _is_text(content: Content, alone: bool) -> bool:
    """Whether a column holds texts or their titles. Beside a text, single words are no titles."""
    if content.is_small or content.is_prose:
        return True
    has_phrases = any(count_words(value) > 1 for value in content.values)
    return content.kind == Kind.WORDS and not content.repeats and (alone or has_phrases)


def _content(rows: Sequence[Row], index: int) -> Content:
    return Content.of([row.cells[index] for row in rows if index < len(row.cells)])


def _is_full(row: Row, like: Row) -> bool:
    """Whether a row is one of the table's own, and not a title above it."""
    filled = sum(1 for cell in row.cells if cell.strip())
    return len(row.cells) == len(like.cells) and filled >= min(len(like.cells), 2)


def _recurs(row: Row, index: int, others: Sequence[Row]) -> bool:
    return row.cells[index].strip() in _content(others, index).counts


def _has_label(row: Row, below: Sequence[Row]) -> bool:
    """Whether one of a row's cells is among the few values that its column has."""
    columns = range(len(row.cells))
    return any(_content(below, i).repeats and _recurs(row, i, below) for i in columns)


def _names(header: Row, below: Sequence[Row]) -> tuple[str, ...]:
    """Return a header's names. Columns at the end with no name and next to no values are none."""
    width = max(
        number
        for number, cell in enumerate(header.cells, 1)
        if cell.strip() or len(_content(below, number - 1).values) > len(below) / 2
    )
    cells = header.cells[:width]
    return tuple(cell.strip() or unnamed(number) for number, cell in enumerate(cells, 1))


def _is_header(row: Row, below: Sequence[Row], hints: Hints) -> bool | None:
    """Whether a table's first row is a header, or None if nothing tells."""
    cells = [cell.strip() for cell in row.cells]
    if len(cells) > 1 and cells == [str(i) for i in range(len(cells))]:
        return True  # as pandas names columns that have no names
    if not below:
        return not any(count_words(cell) > 3 or (tidy(cell) or "").isdecimal() for cell in cells)
    if votes := _votes(row, below):
        return votes > 0
    new = [cell for i, cell in enumerate(cells) if not _recurs(row, i, below)]
    if any(name_key(cell) in NAME_WORDS for cell in new):
        return True
    if hints.numbered:
        return False

    contents = [_content(below, index) for index in range(len(cells))]
    pairs = list(zip(cells, contents, strict=True))
    if any(_is_written_as_a_name(cell, content) for cell, content in pairs):
        return True
    # A value that no other row has is nothing odd where many classes are rare.
    closed = [each for each in contents if each.repeats and each.share_seen_once < RARELY / 2]
    return None if closed or max(map(count_words, cells)) <= 3 else False


def _votes(row: Row, below: Sequence[Row]) -> int:
    """Count the cells that cannot be values of their columns, less those that plainly are."""
    votes = 0
    for index, cell in enumerate(map(str.strip, row.cells)):
        content = _content(below, index)
        if not cell or not content.values:
            continue
        if content.repeats and cell.casefold() in map(str.casefold, content.counts):
            votes -= 1
        elif content.kind != Kind.WORDS and not is_missing(cell):
            if not PATTERNS[content.kind].fullmatch(cell):
                votes += len(content.values) > 2
            elif not NUMBERED_NAME.fullmatch(cell):
                votes -= 1
    return votes


def _is_written_as_a_name(cell: str, content: Content) -> bool:
    """Whether a cell is written as headings are, in a way that the values below it rarely are."""
    words = name_words(cell)
    if 0 < len(words) <= 3 and words[-1] in NAME_WORDS:
        return True
    holds_texts = content.is_prose or not content.repeats
    ways = (
        lambda text: " " not in text and len(text) <= len(cell) and holds_texts,
        lambda text: IDENTIFIER.fullmatch(text) is not None,
        lambda text: text.endswith(("?", ":", "\N{FULLWIDTH QUESTION MARK}")),
        lambda text: text.istitle(),
    )
    most = RARELY * len(content.values)
    return bool(cell) and any(way(cell) and sum(map(way, content.values)) < most for way in ways)
