"""CSV and its kin, with a header or in Zhang's headerless format."""

import csv
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import pyarrow as pa

from textray.corpus.files import MAX_RECORD, File
from textray.corpus.formats import table
from textray.corpus.formats.table import SAMPLE_ROWS, Malformed, Row, Table, parsed_blocks
from textray.errors import TextrayError

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # in a file of one column, commas are text


@dataclass(frozen=True)
class Delimited(Table):
    """A table with a delimiter between its cells: a comma, a semicolon, a tab or a bar."""

    delimiter: str = ","
    first_line: int = 0  # of the records
    quoted: bool = True

    format = "CSV"

    @classmethod
    def probe(cls, file: File, text_names: Collection[str]) -> "Delimited":
        """Tell the delimiter, the header and the quoting from a file's first lines."""
        lines = list(islice(file.lines(), SAMPLE_ROWS))
        samples = _samples(lines)
        found = table.find_header(samples, text_names)
        if not found:
            return cls(file)
        last = next((r for r in samples[found.sample] if r.end == found.first_line), None)
        one_column = not found.zhang and last and len(last.cells) == 1
        delimiter = NO_DELIMITER if one_column else DELIMITERS[found.sample]
        kind = Zhang if found.zhang else cls
        probed = kind(file, found.names, delimiter=delimiter, first_line=found.first_line)
        return probed._with_quoting(lines)

    @staticmethod
    def fits(lines: list[str], text_names: Collection[str]) -> bool:
        """Whether a file that is not named as a table has a header, and rows that keep to it."""
        samples = _samples(lines[:SAMPLE_ROWS])
        found = table.find_header(samples, text_names)
        if not (found and found.names_a_text and len(found.names) > 1):
            return False
        return table.evenness(samples[found.sample]) > 0.5

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        records = table.to_records(self._rows(), self.names, columns, self.headerless)
        return parsed_blocks(records, columns)

    def _with_quoting(self, lines: list[str]) -> Self:
        """Decide whether quotes are syntax. Many programs write tab-separated text as it is."""
        if self.delimiter != "\t":
            return self
        try:
            list(csv.reader(lines, delimiter="\t", strict=True))
        except csv.Error as error:
            return replace(self, quoted="end of data" in str(error) and len(lines) == SAMPLE_ROWS)
        return self

    def _rows(self) -> Iterator[list[str] | Malformed]:
        csv.field_size_limit(MAX_RECORD)
        last_line = ""

        def lines() -> Iterator[str]:
            nonlocal last_line
            for line in islice(self.file.lines(), self.first_line, None):
                last_line = line
                yield line

        reader = csv.reader(
            lines(),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        while True:
            start = reader.line_num + 1
            try:
                yield next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if reader.line_num > start:  # it has swallowed lines that may be records
                    raise TextrayError(
                        f"{self.file.name}: the quote that opens in line {self.first_line + start} "
                        'is not closed. Close it, and write a quote inside a text as "".'
                    ) from error
                yield Malformed("a misplaced quote", last_line)


class Zhang(Delimited):
    """Zhang's CSV: no header, a class number and then the texts, with classes.txt beside it."""

    format = "Zhang's CSV"
    headerless = True

    @property
    def class_names(self) -> tuple[str, ...]:
        path = self.file.path.with_name("classes.txt")
        lines = File(str(path), path, self.file.encoding).lines() if path.exists() else ()
        return tuple(filter(None, map(str.strip, lines)))


def _samples(lines: list[str]) -> list[list[Row]]:
    csv.field_size_limit(MAX_RECORD)
    return [_sample(lines, delimiter) for delimiter in DELIMITERS]


def _sample(lines: list[str], delimiter: str) -> list[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    start = 0
    with suppress(csv.Error):  # a field past the limit, which the full read will name
        for cells in reader:
            if "".join(cells).strip(DELIMITERS).strip() and not cells[0].startswith("sep="):
                rows.append(Row(cells, start, reader.line_num))
            start = reader.line_num
    return rows
