"""The plan for reading: each input file with its format and the columns to take from it."""

from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache

import pyarrow as pa

from textray.corpus import amazon, labels
from textray.corpus.columns import BODIES, TITLES, Columns, SourceColumns, name_key
from textray.corpus.discovery import Skip, Skipped, TableFinder
from textray.corpus.files import File
from textray.corpus.formats.documents import Documents
from textray.corpus.formats.plain import Lines
from textray.corpus.formats.table import Table
from textray.errors import OnFailure, TextrayError, fail, require
from textray.jobs import Reading, TaskKind
from textray.storage.paths import AnyPath


@dataclass(frozen=True)
class Source:
    """One table to read, with the columns to take from it and the rules for its rows."""

    table: Table
    text: tuple[str, ...]
    label: str | None = None
    class_names: tuple[str, ...] = ()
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
        return SourceColumns(self.text, self.label, task=self.task, amazon=self.amazon)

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
) -> list[Source]:
    """Find the sources that DATA arguments name, and choose the columns of each.

    It looks at the start of every file, so that a wrong column is known before any work. `like` is
    given for data to test or to score. With `labelled=None`, a label is optional. A bad file goes
    to `on_failure`, unless there is no good one.
    """
    splits = ["test"] if like else ["train", "test"]
    scoring = like is not None and labelled is False
    like = like or SourceColumns()
    text_names = {name_key(name) for name in (*reading.text, *like.text_columns, *BODIES, *TITLES)}
    failures: list[TextrayError] = []
    finder = TableFinder(
        encoding=reading.encoding,
        text_names=text_names,
        splits=splits,
        documents=like.documents,
        scoring=scoring,
        outside=outside,
        on_failure=failures.append,
        skip=skip,
    )
    tables = finder.tables(data)

    sources = []
    for table in tables:
        if not table.names:
            continue
        try:
            sources.append(_choose_columns(table, reading, like, labelled))
        except TextrayError as error:
            failures.append(error)
    if failures and not sources:
        raise failures[0]
    for failure in failures:
        on_failure(failure)
    require(tables, f"--out {outside} holds the input. Name another folder.")
    require(
        sources or any(isinstance(table, Skipped) for table in tables),
        f"No usable rows: {tables[0].file.name} is empty.",
    )
    return sources


def plan_among(
    locations: Set[str], data: Sequence[str], reading: Reading, like: SourceColumns | None = None
) -> list[Source]:
    """Return what `plan` gave when only the files at these locations were there."""
    sources = []
    for source in plan(data, reading, like, skip=lambda file: file.location not in locations):
        files = [file for file in source.table.files() if file.location in locations]
        if files:
            sources.append(source.only(files))
    return sources


def check_labels(source: Source, found: Collection[str], classes: Sequence[str]) -> None:
    """Refuse a file with labels on which a model of these classes cannot be measured."""
    labels.check_overlap(found, classes, source.name)
    if source.task == "polarity":
        amazon.check_polarity(found, source.name)


def paths_of(sources: Iterable[Source]) -> Iterator[AnyPath]:
    """Yield the path of every file that the sources read."""
    return (file.path for source in sources for file in source.table.files())


def _choose_columns(
    table: Table, reading: Reading, like: SourceColumns, labelled: bool | None
) -> Source:
    columns = _columns(table)
    # The label and then the texts, where the format or the dump settles them.
    own = table.names if table.headerless else amazon.dump_columns(table.names)
    label = None
    if reading.label:
        label = columns.named(reading.label, "--label")
    elif like.label_column:
        label = columns.find(like.label_column)

    trained_on = () if table.headerless else like.text_columns
    if own and not all(map(columns.find, trained_on)):
        trained_on = ()  # each year's dump has other names for the same columns
    names = reading.text or trained_on
    if names:
        text = tuple(columns.named(name, "--text") for name in names)
    else:
        text = own[1:] or columns.text(label)

    if labelled and type(table) is Lines:
        columns.sample()  # in another encoding, any format looks plain, and this says so
        raise TextrayError(
            f"{table.file.name} is plain text with no labels. For a table, give it a header and "
            "name it .csv. For a folder per class, name the folder above the classes."
        )
    if labelled is False or type(table) is Lines:
        label = None
    elif own:
        label = label or columns.find("label") or own[0]
    else:
        label = label or columns.label(text, optional=labelled is None)

    require(label not in text, f"{label!r} cannot be both --text and --label.")
    for name in filter(None, (*text, label)):
        kind = table.type(name)
        if pa.types.is_nested(kind):
            raise TextrayError(f"{table.file.name}: column {name!r} holds {kind}, not text.")
    class_names = (table.class_names if label else ()) or like.class_names
    return Source(
        table,
        text=text,
        label=label,
        class_names=class_names,
        task=reading.task or like.task,
        amazon=like.amazon or amazon.is_dump(table.names),
    )


def _columns(table: Table) -> Columns:
    @cache
    def sample() -> dict[str, list[str]]:
        names = [name for name in table.names if not pa.types.is_nested(table.type(name))]
        block = next(table.blocks(names), None)
        if block is None:
            return {}
        *values, errors = table.parse(block, names).columns
        return {
            name: [
                str(v) for v in column.filter(errors.is_null()).to_pylist() if v not in (None, "")
            ]
            for name, column in zip(names, values, strict=True)
        }

    return Columns(table.file.name, table.names, sample)
