"""The plan for reading: each input file with its format and the columns to take from it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from textray.corpus import amazon, labels
from textray.corpus.choice import choose_label, choose_text
from textray.corpus.columns import LABELS, ColumnNames, Hints, SourceColumns, name_key, name_words
from textray.corpus.content import Kind
from textray.corpus.discovery import Skip, Skipped, TableFinder
from textray.corpus.files import File
from textray.corpus.formats.documents import Documents
from textray.corpus.formats.plain import Lines
from textray.corpus.formats.table import Table
from textray.corpus.label_forms import LabelForm
from textray.corpus.sample import Sample, with_samples
from textray.errors import OnFailure, TextrayError, fail, require
from textray.jobs import Reading, TaskKind
from textray.storage.paths import AnyPath


@dataclass(frozen=True)
class Source:
    """One table to read, with the columns to take from it and the rules for its rows."""

    table: Table
    text: tuple[str, ...]
    label: str | None = None
    label_form: LabelForm = field(default_factory=LabelForm)
    class_names: tuple[str, ...] = ()  # for the labels 1, 2 and so on
    numbered_classes: tuple[str, ...] = ()  # for 0, 1 and so on
    task: TaskKind = "full"
    amazon: bool = False  # whether the rules in amazon.py apply
    min_length: int | None = None
    max_length: int | None = None
    keep: tuple[tuple[str, pa.Field], ...] = ()  # its column, and that column in the output

    @property
    def name(self) -> str:
        """The file's name, as the user wrote it."""
        return self.table.file.name

    @property
    def origin(self) -> SourceColumns:
        """How this source is read, in the form that a model keeps."""
        if self.table.headerless:
            documents = isinstance(self.table, Documents)
            return SourceColumns(class_names=self.class_names, task=self.task, documents=documents)
        if self.table.unnamed:
            columns = self.table.columns
            numbers = [columns.index(name) + 1 if name else 0 for name in (self.label, *self.text)]
            return SourceColumns(task=self.task, width=len(columns), column_numbers=tuple(numbers))
        return SourceColumns(
            self.text,
            self.label,
            task=self.task,
            amazon=self.amazon,
            numbered_classes=self.numbered_classes,
        )

    def only(self, files: Sequence[File]) -> "Source":
        """Return the source that some of its table's files make."""
        return replace(self, table=self.table.only(files))


def plan(
    data: Sequence[str],
    reading: Reading,
    like: SourceColumns | None = None,
    labelled: bool | None = True,
    outside: AnyPath | None = None,
    on_failure: OnFailure = fail,
    skip: Skip | None = None,
    classes: Collection[str] = (),
) -> list[Source]:
    """Find the sources that DATA arguments name, and choose the columns of each.

    It looks at the start of every file, so that a wrong column is known before any work. `like` is
    given for data to test or to score, and so are the model's `classes`. With `labelled=None`, a
    label is optional. A bad file goes to `on_failure`, unless there is no good one.
    """
    failures: list[TextrayError] = []
    tables = find_tables(data, reading, like, outside, failures.append, skip, labelled, classes)
    sources = with_columns(tables, reading, like, labelled, failures.append, classes)
    if failures and not sources:
        raise failures[0]
    for failure in failures:
        on_failure(failure)
    return sources


def with_columns(
    tables: Sequence[Table],
    reading: Reading,
    like: SourceColumns | None = None,
    labelled: bool | None = True,
    on_failure: OnFailure = fail,
    classes: Collection[str] = (),
) -> list[Source]:
    """Choose the columns of each table."""
    like = like or SourceColumns()
    sources = []
    for table, sample in with_samples(tables, _hints(reading, like, labelled, classes)):
        try:
            sources.append(_choose_columns(table, sample, reading, like, labelled, classes))
        except TextrayError as error:
            on_failure(error)
    return sources


def find_tables(
    data: Sequence[str],
    reading: Reading,
    like: SourceColumns | None = None,
    outside: AnyPath | None = None,
    on_failure: OnFailure = fail,
    skip: Skip | None = None,
    labelled: bool | None = True,
    classes: Collection[str] = (),
) -> list[Table]:
    """Find the tables that DATA arguments name, without the empty ones and those skipped."""
    splits = ["test"] if like else ["train", "test"]
    scoring = like is not None and labelled is False
    like = like or SourceColumns()
    hints = _hints(reading, like, labelled, classes)
    failures: list[TextrayError] = []
    finder = TableFinder(
        encoding=reading.encoding,
        hints=hints,
        splits=splits,
        documents=like.documents,
        scoring=scoring,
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


def check_labels(source: Source, found: Collection[str], classes: Sequence[str]) -> None:
    """Refuse a file with labels on which a model of these classes cannot be measured."""
    labels.check_overlap(found, classes, source.name)
    if source.task == "polarity":
        amazon.check_polarity(found, source.name)


def paths_of(sources: Iterable[Source]) -> Iterator[AnyPath]:
    """Yield the path of every file that the sources read."""
    return (file.path for source in sources for file in source.table.files())


def _choose_columns(
    table: Table,
    sample: Sample,
    reading: Reading,
    like: SourceColumns,
    labelled: bool | None,
    classes: Collection[str] = (),
) -> Source:
    """Choose a table's text and label: by the flags, the model, the format, or else the content."""
    if type(table) is Lines and labelled and not table.partition:
        sample.content("text")  # in another encoding, any format looks plain, and this says so
        raise TextrayError(
            f"{table.file.name} is plain text with no labels. Put a label and a tab before each "
            "text. For a folder per class, name the folder above the classes."
        )
    columns = ColumnNames(table.file.name, table.columns)
    settled = _settled_columns(table, sample, like)
    label = None
    if reading.label:
        label = _named(table, columns, reading.label, "--label")
    elif like.label_column:
        label = columns.find(like.label_column)

    trained_on = () if table.headerless or table.unnamed else like.text_columns
    if settled and not all(map(columns.find, trained_on)):
        trained_on = ()  # each year's dump has other names for the same columns
    if names := reading.text or trained_on:
        text = tuple(_named(table, columns, name, "--text") for name in names)
    else:
        text = settled[1:] or choose_text(columns, sample, label)

    if labelled is False or (type(table) is Lines and not table.partition):
        label = None
    elif settled and settled[0] not in text:
        label = label or columns.find("label") or settled[0]
    else:
        label = label or _guess_label(table, columns, sample, text, optional=labelled is None)

    require(label not in text, f"{label!r} cannot be both --text and --label.")
    for name in filter(None, (*text, label)):
        columns.check_unique(name)
    for name in text:
        kind = table.type(name)
        if pa.types.is_nested(kind):
            raise columns.error(f"has {kind} in column {name!r}, and not text", "--text")
    class_names = (table.class_names if label else ()) or like.class_names
    if label and table.headerless and not (class_names or reading.label):
        _check_class_numbers(columns, sample, label)
    return Source(
        table,
        text=text,
        label=label,
        label_form=sample.form(label) if label else LabelForm(),
        class_names=class_names,
        numbered_classes=_numbered_classes(table, sample, label, like, classes),
        task=reading.task or like.task,
        amazon=like.amazon or amazon.is_dump(table.names),
    )


def _hints(
    reading: Reading, like: SourceColumns, labelled: bool | None, classes: Collection[str]
) -> Hints:
    flags = [*reading.text, *filter(None, [reading.label])]
    names = [name for name in (*flags, *like.text_columns) if not name.isdecimal()]
    return Hints(
        names={name_key(name) for name in names},
        numbered=any(flag.isdecimal() for flag in flags),
        labelled=labelled is not False,
        classes=() if like.text_columns or like.documents else set(map(str.casefold, classes)),
    )


def _settled_columns(table: Table, sample: Sample, like: SourceColumns) -> tuple[str, ...]:
    """Return the label and then the texts, where the format, the dump or the model settles them.

    A table with no header is read as the model's was, unless its prose is in other columns.
    """
    if not (table.headerless or table.unnamed):
        return amazon.dump_columns(table.names)
    if like.width == len(table.columns) and not isinstance(table, Lines | Documents):
        label, *text = (table.columns[number - 1] for number in like.column_numbers)
        prose = [name for name in table.columns if sample.content(name).is_prose]
        if not prose or any(name in prose for name in text):
            return (label, *text)
    return table.names if table.headerless else ()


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


def _numbered_classes(
    table: Table, sample: Sample, label: str | None, like: SourceColumns, classes: Collection[str]
) -> tuple[str, ...]:
    """Return the names of the classes 0, 1 and so on, unless the model knows them by number.

    A file that names none takes those of its fellows or of the model, unless they are numbers too.
    """
    if not label or table.class_names:
        return ()
    names = table.numbered_classes(label)
    if not names:
        fellows = sample.numbered_classes(label) or like.numbered_classes
        names = () if any(name.isdecimal() for name in fellows) else fellows
    known = {name.casefold() for name in classes}
    return names if not known or any(name.casefold() in known for name in names) else ()
