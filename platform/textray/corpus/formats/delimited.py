"""CSV and its kin: telling a file's delimiter, quoting and header, and parsing its records."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from textray.corpus import bad_bytes
from textray.corpus.columns import Hints
from textray.corpus.content import NEARLY_ALL, PATTERNS, Content, Kind
from textray.corpus.files import File
from textray.corpus.formats import header, quoting, table
from textray.corpus.formats.csv_records import Layout
from textray.corpus.formats.header import SAMPLE_ROWS, Header, Row, evenness
from textray.corpus.formats.quoting import Quoting
from textray.corpus.formats.table import Table, raw_blocks, unescape_zhang

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # in a file of one column, commas are text
SAMPLE_CHARACTERS = 2**22


@dataclass(frozen=True)
class Delimited(Table):
    """A table with a delimiter between its cells: a comma, a semicolon, a tab or a bar."""

    layout: Layout = field(default_factory=Layout)
    start: int = 0  # the character at which the records start

    format = "CSV"

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        found = self.layout.find_records(self.file, _after(self.start, self.file.pieces()))
        return raw_blocks(table.in_blocks(found))

    def parse(self, block: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        written, errors = block.columns
        is_standard = errors.is_null()
        if errors.null_count == len(errors):
            values = self._parse_standard(written, columns)
        else:  # a malformed record leaves its start in the first column, to be shown
            standard = self._parse_standard(written.filter(is_standard), columns)
            blank = pa.nulls(len(block), pa.string())
            values = [
                pc.replace_with_mask(blank if number else written, is_standard, column)
                for number, column in enumerate(standard)
            ]
        return pa.record_batch([*values, errors], [*columns, "error"])

    def _parse_standard(self, records: pa.Array, columns: Sequence[str]) -> list[pa.Array]:
        if not len(records):
            return [records] * len(columns)
        # The records lie end to end in their array's buffer, which is thus a CSV file.
        _, offsets, characters = records.buffers()
        ends = np.frombuffer(offsets, np.int32)
        content = characters[int(ends[records.offset]) : int(ends[records.offset + len(records)])]
        numbers = [str(i) for i in range(self.layout.width + self.layout.padding)]
        wanted = [numbers[self.names.index(name)] for name in columns]
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(content) + 1, column_names=numbers
            ),
            pyarrow.csv.ParseOptions(delimiter=self.layout.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=wanted,
            ),
        )
        return [each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in parsed]


class Unnamed(Delimited):
    """A table with no header. Its columns go by their numbers."""

    format = "CSV with no header"
    unnamed = True


class Zhang(Delimited):
    """Zhang's CSV: no header, a class number and then the texts, with classes.txt beside it."""

    format = "Zhang's CSV"
    headerless = True

    @property
    def class_names(self) -> tuple[str, ...]:
        return _class_names(self.file)

    def parse(self, block: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        return unescape_zhang(super().parse(block, columns))


class _Trial(NamedTuple):
    """A file's first lines, as one delimiter and one quoting cut them."""

    delimiter: str
    quoting: Quoting
    rows: list[Row]
    broken: int  # the lines that break this quoting's rules
    quoted: int  # the rows with a cell in quotes
    needed: list[Row]  # the rows with a cell that could not have stood without its quotes


def probe(file: File, hints: Hints) -> Delimited:
    """Tell the layout of a file that is named as a table."""
    text = _first_lines(file)
    trial = _best_trial(text, hints)
    if not trial.rows:
        return Delimited(file)
    return _table(file, text, trial, header.find_header(trial.rows, hints))


def probe_plain(file: File, head: str, hints: Hints) -> Delimited | None:
    """Tell the layout of a file that is not named as a table, if its first lines show one.

    They must keep to one width, and have a header that names a text or else a column of labels.
    """
    trial = _best_trial(f"{head}\n", hints)
    if evenness(trial.rows) <= 0.5:
        return None
    found = header.find_header(trial.rows, hints)
    contents = map(found.content, range(len(found.names)))
    has_labels = hints.numbered or any(table.holds_labels(each, hints) for each in contents)
    is_even = len(found.records) + found.is_written >= NEARLY_ALL * len(trial.rows)
    is_whole = trial.delimiter == "\t" or len(found.records) + 2 >= len(trial.rows) or trial.needed
    if len(found.names) > 1 and (found.names_a_text or (has_labels and is_even and is_whole)):
        return probe(file, hints)
    return None


def _table(file: File, text: str, trial: _Trial, found: Header) -> Delimited:
    if line := bad_bytes.line_of("".join(found.names)):
        raise file.wrong_encoding(line)
    found.check_certain(file.name)
    layout = _layout(text, trial, found)
    if found.is_written:
        return Delimited(file, found.names, layout, found.start)
    if zhang := header.as_zhang(found, has_class_names=bool(_class_names(file))):
        return Zhang(file, zhang.names, layout, zhang.start)
    return Unnamed(file, found.names, layout, found.start)


def _layout(text: str, trial: _Trial, found: Header) -> Layout:
    width = len(found.names)
    padding = max(header.usual_width(trial.rows) - width, 0)
    last = found.content(width - 1)
    is_tab = trial.delimiter == "\t"
    layout = Layout(
        delimiter=trial.delimiter,
        quoting=trial.quoting,
        width=width,
        padding=padding,
        header=found.names if found.is_written and width > 1 else (),
        spills=padding > 0 and last.is_prose and not last.repeats,
        whole_line=_whole_line(found, trial.delimiter, padding, is_strict=not is_tab),
    )
    uses_quotes = any(not layout.swallows_rows(text[row.start : row.end]) for row in trial.needed)
    if uses_quotes:
        whole_line = _whole_line(found, trial.delimiter, padding, is_strict=True)
        return replace(layout, whole_line=whole_line, fewest_swallowed=3)
    has_strays = trial.broken or trial.needed
    if is_tab and has_strays and trial.quoted < len(trial.rows) / 2:
        return replace(layout, quoting=Quoting.NONE)
    return layout


def _whole_line(found: Header, delimiter: str, padding: int, is_strict: bool) -> str:
    """Write a pattern for a line that has the cells of a record, like those of the sample.

    Tabs are rare in prose, so their number tells. Other delimiters need the `is_strict` test: some
    column must have a known label, a number, a date or an id.
    """
    between = re.escape(delimiter)
    anything = f"[^{between}]*+"

    def cell(content: Content) -> str:
        if is_strict and content.repeats and not content.is_prose:
            values = f"(?:{'|'.join(map(re.escape, content.counts))})"
        elif content.kind in (Kind.NUMBER, Kind.DATE, Kind.CODE):
            values = rf"(?=[^{between}]*\d)[^{between}]{{1,40}}"
            if content.kind != Kind.DATE:
                values = rf"(?={PATTERNS[content.kind].pattern})[^{between}\s]++"
        else:
            return anything
        return f" *{values} *" if len(content.values) == len(found.records) else anything

    cells = [cell(found.content(index)) for index in range(len(found.names))]
    if len(cells) == 1 or (is_strict and set(cells) == {anything}):
        return Layout.whole_line
    return rf"(?!\s){between.join(cells)}{between * padding}\r*"


def _best_trial(text: str, hints: Hints) -> _Trial:
    """Find the delimiter that cuts the rows most evenly, or under which a row names a text."""
    top = "\n".join(text.split("\n", 2 * header.HEADER_WITHIN)[: 2 * header.HEADER_WITHIN])
    trials = [_with_best_quoting(text, each) for each in DELIMITERS if each in top]
    trials.sort(key=lambda each: (-round(evenness(each.rows), 2), each.delimiter != "\t"))
    named = [(header.naming_row(trial.rows, hints), trial) for trial in trials]
    for row, trial in named:
        if row and len(row.cells) > 1:
            return trial
    if trials and evenness(trials[0].rows) >= 0.5 and not named[0][0]:
        return trials[0]
    return _trial(text, NO_DELIMITER, Quoting.STANDARD)


def _with_best_quoting(text: str, delimiter: str) -> _Trial:
    """Choose the standard quoting, unless the sample shows that another reads it better."""
    best = _trial(text, delimiter, Quoting.STANDARD)
    if best.broken and '\\"' in text:
        other = _trial(text, delimiter, Quoting.BACKSLASH)
        if other.broken < best.broken:
            best = other
    if f"{delimiter}'" in text or "\n'" in f"\n{text}":
        other = _trial(text, delimiter, Quoting.SINGLE)
        is_used = len(other.needed) > len(best.needed) or other.quoted > len(other.rows) / 2
        if is_used and other.broken <= best.broken and evenness(other.rows) >= evenness(best.rows):
            best = other
    return best


def _trial(text: str, delimiter: str, style: Quoting) -> _Trial:
    rows: list[Row] = []
    needed = []
    start = broken = quoted = 0
    while start < len(text) and len(rows) < SAMPLE_ROWS:
        found = quoting.cut(text, start, len(text), delimiter, style)
        if not found or found.is_open:
            broken += 1
            found = quoting.cut(text, start, len(text), delimiter, Quoting.STRAY)
            assert found
        row = Row(found.cells, start, found.end)
        start = found.end
        if "".join(row.cells).strip(DELIMITERS).strip() and not row.cells[0].startswith("sep="):
            rows.append(row)
            quoted += found.quoted > 0
            if found.needed:
                needed.append(row)
    return _Trial(delimiter, style, rows, broken, quoted, needed)


def _first_lines(file: File) -> str:
    """Read enough whole lines for the sample, and for a quoted text at its end to close."""
    text = ""
    for piece in file.pieces():
        text += piece
        if text.count("\n") > 2 * SAMPLE_ROWS or len(text) > SAMPLE_CHARACTERS:
            return text[: text.rfind("\n") + 1] or f"{text}\n"
    return f"{text}\n"


def _after(start: int, pieces: Iterator[str]) -> Iterator[str]:
    for piece in pieces:
        yield piece[start:]
        start = max(start - len(piece), 0)


def _class_names(file: File) -> tuple[str, ...]:
    path = file.path.with_name("classes.txt")
    lines = File(str(path), path, file.encoding).lines() if path.exists() else ()
    return tuple(filter(None, map(str.strip, lines)))
