"""Finding the header among a table's first rows, in a CSV file or on a sheet."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from textray.corpus.columns import fold
from textray.corpus.formats.table import Malformed, Record
from textray.corpus.labels import tidy

SAMPLE_ROWS = 200
HEADER_WITHIN = 20
ZHANG_NAMES = {2: ("text",), 3: ("title", "text"), 4: ("title", "text", "answer")}


class Row(NamedTuple):
    cells: list[str]
    start: int  # the lines that it spans
    end: int


class Header(NamedTuple):
    names: tuple[str, ...]
    first_line: int  # of the records
    sample: int  # the one in which it was found
    zhang: bool = False  # there is none: each row is a class number and its texts
    names_a_text: bool = False


def find(samples: Sequence[list[Row]], text_names: Collection[str]) -> Header | None:
    """The row that names a text, or else the first full one.

    Each sample is one way to cut the same lines into cells, and has no blank rows.
    """
    ranked = sorted(
        (i for i, rows in enumerate(samples) if rows), key=lambda i: -evenness(samples[i])
    )
    if not ranked:
        return None

    best = ranked[0]
    full = _full_rows(samples[best])
    if first := _first_of_zhang(samples[best], full):
        return Header(("label", *ZHANG_NAMES[len(first.cells)]), first.start, best, zhang=True)

    naming = [
        (row, i)
        for i in ranked
        for row in samples[i][:HEADER_WITHIN]
        if _names_a_text(row, samples[i], text_names)
    ]
    naming.sort(key=lambda found: len(found[0].cells) == 1)
    row, sample = naming[0] if naming else ((full or samples[best])[0], best)
    width = max(i for i, cell in enumerate(row.cells, 1) if cell.strip())
    names = tuple(cell.strip() or f"column {i}" for i, cell in enumerate(row.cells[:width], 1))
    return Header(names, row.end, sample, names_a_text=bool(naming))


def records(
    rows: Iterable[list[str] | Malformed], names: Sequence[str], columns: Sequence[str], zhang: bool
) -> Iterator[Record]:
    """The rows below the header, as records of the columns asked for."""
    width, header_tail = len(names), list(names[1:])
    wanted = [names.index(name) for name in columns]
    for cells in rows:
        if isinstance(cells, Malformed):
            yield cells
        elif not cells or (width > 1 and not any(map(str.strip, cells))):
            continue
        elif width > 1 and cells[1:] == header_tail and cells[0].lstrip("\ufeff") == names[0]:
            continue  # the header again, where files were joined end to end
        elif len(cells) < width or any(map(str.strip, cells[width:])):
            yield Malformed("the wrong number of fields", " | ".join(cells))
        elif zhang:
            yield [cells[i].replace("\\n", "\n") for i in wanted]
        else:
            yield [cells[i] for i in wanted]


def evenness(rows: list[Row]) -> float:
    """The share of rows that have the usual number of columns."""
    width = _usual_width(rows)
    return sum(len(row.cells) == width > 1 for row in rows) / len(rows)


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in reversed(rows) if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def _full_rows(rows: list[Row]) -> list[Row]:
    """The rows of the table itself, without the titles above it."""
    width = _usual_width(rows)
    return [row for row in rows if len(row.cells) == width and sum(map(bool, row.cells)) > 1]


def _first_of_zhang(rows: list[Row], full: list[Row]) -> Row | None:
    """The first record, if most rows start with a class number and no header stands above them."""
    width = _usual_width(rows)
    numbered = [r for r in rows if len(r.cells) == width and (tidy(r.cells[0]) or "").isdecimal()]
    headed = bool(full) and full[0] not in numbered
    fits = width in ZHANG_NAMES and len(numbered) > len(rows) / 2 and not headed
    return numbered[0] if fits else None


def _names_a_text(row: Row, rows: list[Row], text_names: Collection[str]) -> bool:
    """A word such as `question` may be a label instead, and then other rows have it too."""
    others = [other.cells for other in rows if other.cells != row.cells and len(other.cells) > 1]
    texts = [i for i, cell in enumerate(row.cells) if fold(cell) in text_names]
    unique = (all(cells[i : i + 1] != [row.cells[i]] for cells in others) for i in texts)
    return bool(texts) and (row is rows[0] or any(unique))
