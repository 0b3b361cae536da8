"""CSV and its kin, with a header or in Zhang's headerless format."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

from textray.corpus.columns import fold
from textray.corpus.files import MAX_RECORD, Batch, File, batched
from textray.corpus.labels import tidy
from textray.errors import TextrayError

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # in a file of one column, commas are text
SAMPLE_LINES = 200
HEADER_WITHIN = 20
ZHANG_NAMES = {2: ("text",), 3: ("title", "text"), 4: ("title", "text", "answer")}


@dataclass(frozen=True)
class Delimited:
    file: File
    names: tuple[str, ...] = ()
    delimiter: str = ","
    first_line: int = 0  # of the records
    headerless: bool = False
    quoted: bool = True

    @classmethod
    def probe(cls, file: File, text_names: Collection[str]) -> Self:
        """Find the delimiter and the header: the row that names a text, or the first full one."""
        csv.field_size_limit(MAX_RECORD)
        lines = list(islice(file.lines(), SAMPLE_LINES))
        samples = [_sample(lines, delimiter) for delimiter in DELIMITERS]
        samples = sorted(filter(None, samples), key=lambda rows: -_usual_width(rows)[1])
        if not samples:
            return cls(file)

        full = _full_rows(samples[0])
        if full and _is_zhang(full, len(samples[0])):
            names = ("label", *ZHANG_NAMES[len(full[0].cells)])
            table = cls(file, names, full[0].delimiter, full[0].start, headerless=True)
            return table._check_quotes(lines)

        naming = [
            row
            for rows in samples
            for row in rows[:HEADER_WITHIN]
            if _names_a_text(row, rows, text_names)
        ]
        header = ([row for row in naming if len(row.cells) > 1] or naming or full or samples[0])[0]
        names = tuple(c.strip() or f"column {i}" for i, c in enumerate(_trimmed(header.cells), 1))
        delimiter = header.delimiter if len(header.cells) > 1 else NO_DELIMITER
        return cls(file, names, delimiter, header.end)._check_quotes(lines)

    def _check_quotes(self, lines: list[str]) -> Self:
        """Many programs write tab-separated text as it is, and a quote is then no syntax."""
        if self.delimiter != "\t":
            return self
        try:
            list(csv.reader(lines, delimiter="\t", strict=True))
        except csv.Error as error:
            return replace(self, quoted="end of data" in str(error) and len(lines) == SAMPLE_LINES)
        return self

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        return batched(self._records([self.names.index(name) for name in columns]), len(columns))

    def _records(self, wanted: list[int]) -> Iterator[list[str] | str]:
        csv.field_size_limit(MAX_RECORD)
        width, header_tail = len(self.names), list(self.names[1:])
        reader = csv.reader(
            islice(self.file.lines(), self.first_line, None),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        while True:
            start = reader.line_num + 1
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if reader.line_num > start:  # it has swallowed lines that may be records
                    raise TextrayError(
                        f"{self.file.name}: the quote that opens in line {self.first_line + start} "
                        'is not closed. Close it, and write a quote inside a text as "".'
                    ) from error
                yield "a misplaced quote"
                continue
            if not cells or (width > 1 and not any(map(str.strip, cells))):
                continue
            if (
                width > 1
                and cells[1:] == header_tail
                and cells[0].lstrip("\ufeff") == self.names[0]
            ):
                continue  # the header again, where files were joined end to end
            if len(cells) < width or any(map(str.strip, cells[width:])):
                yield "the wrong number of fields"
            elif self.headerless:
                yield [cells[i].replace("\\n", "\n") for i in wanted]
            else:
                yield [cells[i] for i in wanted]


class _Row(NamedTuple):
    cells: list[str]
    delimiter: str
    start: int  # the lines that it spans
    end: int


def _sample(lines: list[str], delimiter: str) -> list[_Row]:
    """The rows that are not blank."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, start = [], 0
    with suppress(csv.Error):  # a field past the limit, which the full read will name
        for cells in reader:
            if "".join(cells).strip(DELIMITERS).strip() and not cells[0].startswith("sep="):
                rows.append(_Row(cells, delimiter, start, reader.line_num))
            start = reader.line_num
    return rows


def _usual_width(rows: list[_Row]) -> tuple[int, float]:
    """The commonest number of columns, if it is two or more, and the share of rows that have it."""
    widths = Counter(len(row.cells) for row in reversed(rows) if len(row.cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return width, count / len(rows)


def _full_rows(rows: list[_Row]) -> list[_Row]:
    """The rows of the table itself, without the titles above it."""
    width = _usual_width(rows)[0]
    return [row for row in rows if len(row.cells) == width and sum(map(bool, row.cells)) > 1]


def _is_zhang(full: list[_Row], sampled: int) -> bool:
    """The first row, like most others, starts with a class number."""
    numbered = [(tidy(row.cells[0]) or "").isdecimal() for row in full]
    return len(full[0].cells) in ZHANG_NAMES and numbered[0] and sum(numbered) > sampled / 2


def _names_a_text(row: _Row, rows: list[_Row], text_names: Collection[str]) -> bool:
    """A word such as `question` may be a label instead, and then other rows have it too."""
    others = [other.cells for other in rows if other.cells != row.cells and len(other.cells) > 1]
    texts = [i for i, cell in enumerate(row.cells) if fold(cell) in text_names]
    unique = (all(cells[i : i + 1] != [row.cells[i]] for cells in others) for i in texts)
    return bool(texts) and (row is rows[0] or any(unique))


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(i for i, cell in enumerate(cells, 1) if cell.strip())]
