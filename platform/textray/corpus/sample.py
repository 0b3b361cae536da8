"""The first rows of some tables that have the same columns, by which their columns are chosen.

One sample serves them all. So they are read alike, and 100,000 files cost no more than a few.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from textray.corpus.columns import LABELS, Hints, name_key
from textray.corpus.content import Content, Kind
from textray.corpus.formats.table import Table
from textray.corpus.label_forms import LabelForm, Unreadable
from textray.errors import TextrayError

TABLES = 8  # that are sampled, from the first to the last
ROWS = 1000  # of each
BYTES = 2**22  # of each
SCAN_ROWS = 2_000_000  # that are read at most, to see whether a column ever changes


def as_text(column: pa.Array) -> pa.Array:
    """Return a column of any type as strings. Lists and structs become JSON."""
    if pa.types.is_nested(column.type):
        values = column.to_pylist(maps_as_pydicts="lossy")
        written = [None if value is None else json.dumps(value, default=str) for value in values]
        return pa.array(written, pa.string())
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.string())


def with_samples(tables: Sequence[Table], hints: Hints) -> list[tuple[Table, "Sample"]]:
    """Pair each table with the sample that it shares with all those of the same header."""
    groups: dict[Hashable, list[Table]] = defaultdict(list)
    keys = [t.identity if t.unnamed or t.headerless else t.columns for t in tables]
    for key, table in zip(keys, tables, strict=True):
        groups[key].append(table)
    samples = {key: Sample(group, hints.names) for key, group in groups.items()}
    return [(table, samples[key]) for key, table in zip(keys, tables, strict=True)]


class Sample:
    """Reads the rows when they are first asked for."""

    def __init__(self, tables: Sequence[Table], asked_for: Collection[str] = ()) -> None:
        self.tables = tables
        self.asked_for = asked_for  # the keys of the columns that the user named
        self._forms: dict[str, LabelForm] = {}
        self._labels: dict[str, Content] = {}
        self._varies: dict[str, bool] = {}

    @cached_property
    def contents(self) -> dict[str, Content]:
        """What each column holds, of those that could be a text or a label."""
        names = [name for name in dict.fromkeys(self.tables[0].columns) if self._is_wanted(name)]
        cells: dict[str, list[str]] = {name: [] for name in names}
        failures = []
        for table in self._spread():
            try:
                for name, values in _first_rows(table, names).items():
                    cells[name] += values
            except TextrayError as failure:  # which comes up again when that file is read
                failures.append(failure)
        if failures and not any(cells.values()):
            raise failures[0]
        return {name: Content.of(values) for name, values in cells.items()}

    def content(self, name: str) -> Content:
        """Return what a column holds."""
        return self.contents.get(name, Content(()))

    def form(self, name: str) -> LabelForm:
        """Tell how a column writes its labels."""
        if name not in self._forms:
            self._forms[name] = LabelForm.of(self.content(name).values)
        return self._forms[name]

    def labels(self, name: str) -> Content:
        """Return what a column holds as labels: with its lists and objects unwrapped."""
        content = self.content(name)
        if content.kind != Kind.STRUCTURE:
            return content
        if name not in self._labels:
            found = []
            for value in content.values:
                with suppress(Unreadable):
                    found += self.form(name).labels(value)
            self._labels[name] = Content.of(found)
        return self._labels[name]

    def numbered_classes(self, name: str) -> tuple[str, ...]:
        """Return the names that any of the sampled files gives to a column's class numbers."""
        return next(filter(None, (table.numbered_classes(name) for table in self._spread())), ())

    def may_vary(self, name: str) -> bool:
        """Whether a column has a second value. In a sorted file, it comes long after the sample."""
        if not self.labels(name).is_constant:
            return True
        if not self._varies:
            constant = [each for each in self.contents if self.labels(each).is_constant]
            self._varies = self._scan(constant)
        return self._varies[name]

    def _is_wanted(self, name: str) -> bool:
        """Whether to read a column. Only its name can make a nested or temporal one a label."""
        kind = self.tables[0].type(name)
        is_plain = not (pa.types.is_nested(kind) or pa.types.is_temporal(kind))
        return is_plain or name_key(name) in (*LABELS, *self.asked_for)

    def _scan(self, names: Sequence[str]) -> dict[str, bool]:
        """Read on, and tell of each column whether it changes. Past the limit, any may."""
        varies = dict.fromkeys(names, False)
        rows = 0
        for table in self.tables:
            with suppress(TextrayError):
                for columns in _blocks(table, names):
                    for name, column in columns.items():
                        seen = self.content(name).counts
                        values = Content.of(column.unique().drop_null().to_pylist()).values
                        varies[name] |= any(value not in seen for value in values)
                    rows += len(columns[names[0]])
                    if rows > SCAN_ROWS or all(varies.values()):
                        return dict.fromkeys(names, True)
        return varies

    def _spread(self) -> list[Table]:
        last = len(self.tables) - 1
        numbers = {round(last * step / (TABLES - 1)) for step in range(TABLES)}
        return [self.tables[number] for number in sorted(numbers)]


def _first_rows(table: Table, names: Sequence[str]) -> dict[str, list[str]]:
    cells: dict[str, list[str]] = {name: [] for name in names}
    rows = size = 0
    for columns in _blocks(table, names):
        for name, column in columns.items():
            cells[name] += column[:ROWS].drop_null().to_pylist()
        rows += max(map(len, columns.values()), default=0)
        size += sum(column.nbytes for column in columns.values())
        if rows >= ROWS or size >= BYTES:
            break
    return cells


def _blocks(table: Table, names: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
    """Yield some columns of the well-formed records as text, a block at a time."""
    own = [name for name in names if name in table.names or name not in table.partition]
    own = own or [table.names[0]]
    for block in table.blocks(own):
        columns, errors = table.read(block, own)
        yield {name: _text_or_nothing(columns[name].filter(errors.is_null())) for name in names}


def _text_or_nothing(column: pa.Array) -> pa.Array:
    try:
        return as_text(column)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # as for the bytes of a picture
        return pa.nulls(len(column), pa.string())
