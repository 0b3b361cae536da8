"""From DATA arguments to sources, before any work.

It looks at the start of every file, so that a wrong column is known at once.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from textray.corpus import amazon
from textray.corpus.choice import choose_label, choose_text
from textray.corpus.columns import LABELS, ColumnNames, Hints, SourceColumns, name_key, name_words
from textray.corpus.content import Kind
from textray.corpus.discovery import Skip, Skipped, TableFinder
from textray.corpus.formats.documents import Documents
from textray.corpus.formats.plain import Lines
from textray.corpus.formats.table import Table
from textray.corpus.label_forms import LabelForm
from textray.corpus.sample import Sample, with_samples
from textray.corpus.sources import Source
from textray.errors import OnFailure, TextrayError, fail, require
from textray.jobs import Reading
from textray.storage.paths import AnyPath


def plan(
    data: Sequence[str],
    reading: Reading,
    like: SourceColumns | None = None,
    labelled: bool | None = True,
    classes: Collection[str] = (),
    outside: AnyPath | None = None,
    on_failure: OnFailure = fail,
    skip: Skip | None = None,
) -> list[Source]:
    """Find the tables that DATA arguments name, and choose the columns of each. See `Planner`.

    A bad file goes to `on_failure`, unless there is no good one.
    """
    planner = Planner(reading, like, labelled, classes)
    failures: list[TextrayError] = []
    tables = planner.tables(data, outside, failures.append, skip)
    sources = planner.sources(tables, failures.append)
    if failures and not sources:
        raise failures[0]
    for failure in failures:
        on_failure(failure)
    return sources


@dataclass(frozen=True)
class Planner:
    """What a job wants of its files."""

    reading: Reading
    like: SourceColumns | None = None  # how the training data was read, if this is other data
    labelled: bool | None = True  # with None, a label is optional
    classes: Collection[str] = ()  # the model's, if there is one

    def tables(
        self,
        data: Sequence[str],
        outside: AnyPath | None = None,
        on_failure: OnFailure = fail,
        skip: Skip | None = None,
    ) -> list[Table]:
        """Find the tables that DATA arguments name, without the empty ones and those skipped."""
        failures: list[TextrayError] = []
        finder = TableFinder(
            encoding=self.reading.encoding,
            hints=self._hints,
            splits=["test"] if self.like else ["train", "test"],
            documents=self._trained.documents,
            scoring=self.like is not None and self.labelled is False,
            outside=outside,
            on_failure=failures.append,
            skip=skip,
        )
        tables = finder.tables(data)

        filled = [table for table in tables if table.names]
        if failures and not filled:
            raise failures[0]
        for failure in failures:
            on_failure(failure)
        require(tables, f"--out {outside} holds the input. Name another folder.")
        require(
            filled or any(isinstance(table, Skipped) for table in tables),
            f"No usable rows: {tables[0].file.name} is empty.",
        )
        return filled

    def sources(self, tables: Sequence[Table], on_failure: OnFailure = fail) -> list[Source]:
        """Choose each table's columns: by the flags, the model, the format, or else the content."""
        sources = []
        for table, sample in with_samples(tables, self._hints):
            try:
                sources.append(self._source(table, sample))
            except TextrayError as error:
                on_failure(error)
        return sources

    @cached_property
    def _trained(self) -> SourceColumns:
        return self.like or SourceColumns()

    @cached_property
    def _hints(self) -> Hints:
        flags = [*self.reading.text, *filter(None, [self.reading.label])]
        names = [name for name in (*flags, *self._trained.text_columns) if not name.isdecimal()]
        had_no_header = not (self._trained.text_columns or self._trained.documents)
        return Hints(
            names={name_key(name) for name in names},
            numbered=any(flag.isdecimal() for flag in flags),
            labelled=self.labelled is not False,
            classes={name.casefold() for name in self.classes} if had_no_header else (),
        )

    def _source(self, table: Table, sample: Sample) -> Source:
        columns = ColumnNames(table.file.name, table.columns)
        settled = self._settled_columns(table, sample)
        label = None
        if self.reading.label:
            label = _named(table, columns, self.reading.label, "--label")
        elif self._trained.label_column:
            label = columns.find(self._trained.label_column)

        text = self._text(table, columns, settled) or choose_text(columns, sample, label)
        label = self._label(table, columns, sample, text, given=label, settled=settled)
        require(label not in text, f"{label!r} cannot be both --text and --label.")
        for name in filter(None, (*text, label)):
            columns.check_unique(name)
        for name in text:
            if pa.types.is_nested(table.type(name)):
                raise columns.error(f"has {table.type(name)} in {name!r}, and not text", "--text")

        class_names = (table.class_names if label else ()) or self._trained.class_names
        if label and table.headerless and not (class_names or self.reading.label):
            _check_class_numbers(columns, sample, label)
        return Source(
            table,
            text=text,
            label=label,
            label_form=sample.form(label) if label else LabelForm(),
            class_names=class_names,
            numbered_classes=self._numbered_classes(table, sample, label) if label else (),
            task=self.reading.task or self._trained.task,
            amazon=self._trained.amazon or amazon.is_dump(table.names),
        )

    def _settled_columns(self, table: Table, sample: Sample) -> tuple[str, ...]:
        """Return the label and then the texts, where the format, a dump or the model settles them.

        A table with no header is read as the model's was, unless its prose is in other columns.
        """
        if not (table.headerless or table.unnamed):
            return amazon.dump_columns(table.names)
        if self._trained.width == len(table.columns) and not isinstance(table, Lines | Documents):
            label, *text = (table.columns[number - 1] for number in self._trained.column_numbers)
            prose = [name for name in table.columns if sample.content(name).is_prose]
            if not prose or any(name in prose for name in text):
                return (label, *text)
        return table.names if table.headerless else ()

    def _text(
        self, table: Table, columns: ColumnNames, settled: tuple[str, ...]
    ) -> tuple[str, ...]:
        """Return the text columns that the flags, the model or the format give, if any."""
        trained_on = () if table.headerless or table.unnamed else self._trained.text_columns
        if settled and not all(map(columns.find, trained_on)):
            trained_on = ()  # each year's dump has other names for the same columns
        names = self.reading.text or trained_on
        return tuple(_named(table, columns, name, "--text") for name in names) or settled[1:]

    def _label(
        self,
        table: Table,
        columns: ColumnNames,
        sample: Sample,
        text: Sequence[str],
        given: str | None,
        settled: Sequence[str],
    ) -> str | None:
        if self.labelled is False:
            return None
        if type(table) is Lines and not table.partition:
            sample.content("text")  # in another encoding, any format looks plain, and this says so
            require(
                not self.labelled,
                f"{table.file.name} is plain text with no labels. Put a label and a tab before "
                "each text. For a folder per class, name the folder above the classes.",
            )
            return None
        if given:
            return given
        if settled and settled[0] not in text:
            return columns.find("label") or settled[0]
        return _guess_label(table, columns, sample, text, optional=self.labelled is None)

    def _numbered_classes(self, table: Table, sample: Sample, label: str) -> tuple[str, ...]:
        """Return the names of the classes 0, 1 and so on, unless the model knows them by number.

        A file that names none takes those of its fellows or of the model, unless they are numbers.
        """
        if table.class_names:
            return ()
        names = table.numbered_classes(label)
        if not names:
            fellows = sample.numbered_classes(label) or self._trained.numbered_classes
            names = () if any(name.isdecimal() for name in fellows) else fellows
        known = {name.casefold() for name in self.classes}
        return names if not known or any(name.casefold() in known for name in names) else ()


def _named(table: Table, columns: ColumnNames, name: str, flag: str) -> str:
    """Return the column that a flag gives. In JSON, it may start after the first records."""
    if not name.isdecimal() and not columns.find(name):
        return table.find_late(name) or columns.named(name, flag)
    return columns.named(name, flag)


def _guess_label(
    table: Table, columns: ColumnNames, sample: Sample, text: Sequence[str], optional: bool
) -> str | None:
    """Choose the label by the sample. A `label` that starts after it beats a pick by content."""
    label = choose_label(columns, sample, text, optional)
    if label and name_words(label)[-1] not in LABELS and not columns.find("label"):
        return table.find_late("label") or label
    return label


def _check_class_numbers(columns: ColumnNames, sample: Sample, label: str) -> None:
    """Refuse to take a column of ids for the class numbers that the format has there."""
    content = sample.content(label)
    if content.kind == Kind.NUMBER and content.is_quantity:
        raise columns.error("starts each row with an id or a count, and not a label", "--label")
