"""CSV and its kin, with a header or in Zhang's headerless format."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

from textray.corpus.columns import fold
from textray.corpus.files import MAX_RECORD, Batch, File, batched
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
    first_line: int = 0  # of the records; 0 means that there is no header
    quoted: bool = True

    @property
    def headerless(self) -> bool:
        return self.first_line == 0

    @classmethod
    def probe(cls, file: File, text_names: Collection[str]) -> Self:
        """Find the delimiter and the header: the row that names a text, or the first full one."""
        csv.field_size_limit(MAX_RECORD)
        lines = list(islice(file.lines(), SAMPLE_LINES))
        samples = {delimiter: _sample(lines, delimiter) for delimiter in DELIMITERS}
        delimiters = sorted(DELIMITERS, key=lambda d: -_usual_width(samples[d])[1])
        best, rows = delimiters[0], samples[delimiters[0]]
        if not rows:
            return cls(file)

        first = rows[0][1]
        if len(first) in ZHANG_NAMES and first[0].strip().isdecimal():
            return cls(file, ("label", *ZHANG_NAMES[len(first)]), best)._check_quotes(lines)

        width = _usual_width(rows)[0]
        candidates = [(d, *row) for d in delimiters for row in samples[d][:HEADER_WITHIN]]
        naming = [c for c in candidates if any(fold(cell) in text_names for cell in c[2])]
        full = [(best, *row) for row in rows if sum(map(bool, row[1])) >= max(2, width - 1)]
        delimiter, line, header = next(
            iter([c for c in naming if len(c[2]) > 1] or naming or full or candidates)
        )
        names = [cell.strip() or f"column {i}" for i, cell in enumerate(_trimmed(header), 1)]
        table = cls(file, tuple(names), delimiter if len(header) > 1 else NO_DELIMITER, line)
        return table._check_quotes(lines)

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
        width = len(self.names)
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
            if len(cells) < width or any(map(str.strip, cells[width:])):
                yield "the wrong number of fields"
            elif self.headerless:
                yield [cells[i].replace("\\n", "\n") for i in wanted]
            else:
                yield [cells[i] for i in wanted]


def _sample(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of the line after it."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for cells in reader:
            if "".join(cells).strip(DELIMITERS).strip() and not cells[0].startswith("sep="):
                rows.append((reader.line_num, cells))
    except csv.Error:  # a field past the limit, which the full read will name
        pass
    return rows


def _usual_width(rows: list[tuple[int, list[str]]]) -> tuple[int, float]:
    """The commonest number of columns, if it is two or more, and the share of rows that have it."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return width, count / max(len(rows), 1)


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(i for i, cell in enumerate(cells, 1) if cell.strip())]
