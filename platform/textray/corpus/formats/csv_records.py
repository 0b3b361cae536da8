"""Finding the records of a CSV file, so that no quote can swallow a row.

Arrow parses CSV fast, but takes any quote on trust and ends a line at a lone CR. So one pattern
first passes the records that are standard CSV of the right width, which in most files is all. Each
other record is read in the first way that gives it that width, and is written again as standard
CSV. If there is no such way it is malformed, and costs no more than its own lines.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from textray.corpus import files
from textray.corpus.files import File
from textray.corpus.formats import quoting
from textray.corpus.formats.quoting import Cut, Quoting
from textray.corpus.formats.table import Malformed, Written, is_filler

LOOKAHEAD = 2**16  # characters, within which a quote must close if it is not the file's usual kind


@dataclass(frozen=True)
class Layout:
    """How a file writes its records."""

    delimiter: str = ","
    quoting: Quoting = Quoting.STANDARD
    width: int = 1
    padding: int = 0  # the empty cells with which its records end
    header: tuple[str, ...] = ()  # which comes again where files were joined end to end
    spills: bool = False  # whether a text in the last column may run on into the padding
    # A pattern for a line that is a whole record by its content. Where so many of those lie between
    # two quotes, the quotes are strays, and not the ends of a text with line breaks.
    whole_line: str = "(?!)"
    fewest_swallowed: int = 2

    def swallows_rows(self, record: str) -> bool:
        """Whether the lines that quotes have joined into a record are records themselves."""
        first, _, rest = record.partition("\n")
        if not rest or not self._whole_line.fullmatch(first):
            return False
        later = [line for line in rest.split("\n") if line.strip()]
        whole = sum(1 for line in later if self._whole_line.fullmatch(line))
        return whole > len(later) / 2 and whole + 1 >= self.fewest_swallowed

    def find_records(self, file: File, pieces: Iterable[str]) -> Iterator[list[Written]]:
        """Yield the records of a text as standard CSV, each with its line end, some at a time."""
        held = ""
        wanted = 0
        for piece in chain(pieces, [None]):
            held += "\n" if piece is None else piece
            if piece is None or len(held) >= wanted:
                records, end = self._scan(file, held, is_last=piece is None)
                yield records
                held = held[end:]
                wanted = min(2 * len(held), files.MAX_RECORD)  # a long record is scanned seldom

    def _scan(self, file: File, text: str, is_last: bool) -> tuple[list[Written], int]:
        """Return the whole records at the start of a text, and where they end."""
        records: list[Written] = []
        at = 0
        while True:
            standard, end = self._standard_records(text, at)
            if end - at > files.MAX_RECORD:
                file.check_size(max(standard, key=len))
            records += standard
            at = end
            other = self._other_record(file, text, at, is_last) if at < len(text) else None
            if other is None:
                return records, at
            record, at = other
            if record:
                records.append(record)

    def _standard_records(self, text: str, start: int) -> tuple[list[str], int]:
        """Return the standard records from `start` on, up to the first other, and their end."""
        records = self._standard.findall(text, start)
        if records and not records[-1]:
            records.pop()  # which stands for the rest of the text
        end = start + sum(map(len, records))
        if text.count("\n", start, end) > len(records):
            for number, record in enumerate(records):
                if self.swallows_rows(record):
                    return records[:number], start + sum(map(len, records[:number]))
        return records, end

    def _other_record(
        self, file: File, text: str, start: int, is_last: bool
    ) -> tuple[Written, int] | None:
        """Read a record that is not standard, and return it and its end. None if more must come.

        A blank row or a repeated header gives an empty string.
        """
        line_end = text.find("\n", start) + 1
        if (line_end or len(text)) - start > files.MAX_RECORD:
            file.check_size(text[start:])
        if not is_last and (not line_end or len(text) < line_end + LOOKAHEAD):
            return None

        usual = quoting.cut(text, start, len(text), self.delimiter, self.quoting)
        if usual and usual.is_open:
            if is_last and self.delimiter != "\t" and not text[line_end:].strip():
                return Malformed("a quote that is not closed", text[start:line_end]), line_end
            if not is_last and len(text) - start <= files.MAX_RECORD:
                return None
            if not is_last and not self._has_line_of_full_width(text, line_end, line_end + 1000):
                file.check_size(text[start:])
        elif usual:
            record = self._rewritten(usual)
            if record is not None and not self.swallows_rows(text[start : usual.end]):
                return record, usual.end

        for other in self._other_quotings:
            found = quoting.cut(text, start, line_end + LOOKAHEAD, self.delimiter, other)
            if not found or found.is_open:
                continue
            record = self._rewritten(found)
            if record is not None and not self._has_line_of_full_width(text, line_end, found.end):
                return record, found.end

        end = line_end
        if usual and not usual.is_open and not self._has_whole_line(text[line_end : usual.end]):
            end = usual.end
        reason = "the wrong number of fields" if usual and usual.cells else "a misplaced quote"
        return Malformed(reason, text[start:end]), end

    def _rewritten(self, found: Cut) -> str | None:
        """Write a record as standard CSV, or return None if it has the wrong number of cells."""
        cells = found.cells
        if is_filler(cells, self.header, self.width):
            return ""
        while len(cells) > self.width and not cells[-1].strip():
            cells = cells[:-1]
        if self.spills and self.width < len(cells) <= self.width + self.padding:
            last = self.width - 1
            cells = [*cells[:last], self.delimiter.join(cells[last:])]
        if len(cells) != self.width:
            return None
        return quoting.write(cells + [""] * self.padding, self.delimiter)

    def _has_line_of_full_width(self, text: str, start: int, end: int) -> bool:
        delimiters = self.width + self.padding - 1
        lines = text[start:end].split("\n")
        return any(line.strip() and line.count(self.delimiter) == delimiters for line in lines)

    def _has_whole_line(self, text: str) -> bool:
        return any(map(self._whole_line.fullmatch, text.split("\n")))

    @cached_property
    def _other_quotings(self) -> list[Quoting]:
        """The ways to try on a record that the file's own does not read, the likeliest first."""
        others = [each for each in Quoting if each != self.quoting]
        if self.delimiter == "\t":  # most programs write text between tabs as it is
            others.remove(Quoting.UNESCAPED)
        return others

    @cached_property
    def _whole_line(self) -> re.Pattern[str]:
        return re.compile(self.whole_line)

    @cached_property
    def _standard(self) -> re.Pattern[str]:
        """A pattern whose group is a standard record. Failing that it takes the rest, at once."""
        between = re.escape(self.delimiter)
        cell = quoting.standard_cell(self.delimiter, self.quoting)
        record = between.join([cell] * self.width) + between * self.padding
        filler = r"\r?\n" if self.width == 1 else rf'(?:[^\S\n]|[{between}"])*+\n'
        if self.header:
            filler += rf'|\ufeff|[ "]*+{re.escape(self.header[0])}[ "]*+{between}'
        return re.compile(rf"((?!{filler}){record}\r?\n)|.+", re.DOTALL)
