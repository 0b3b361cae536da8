"""A source: one input table, with the columns to take from it and the rules for its rows."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from textray.corpus import amazon, labels
from textray.corpus.columns import SourceColumns
from textray.corpus.files import File
from textray.corpus.formats.documents import Documents
from textray.corpus.formats.table import Table
from textray.corpus.label_forms import LabelForm
from textray.jobs import TaskKind
from textray.storage.paths import AnyPath


@dataclass(frozen=True)
class Source:
    """All that a worker needs to read a table."""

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


def check_labels(source: Source, found: Collection[str], classes: Sequence[str]) -> None:
    """Refuse a file with labels on which a model of these classes cannot be measured."""
    labels.check_overlap(found, classes, source.name)
    if source.task == "polarity":
        amazon.check_polarity(found, source.name)


def paths_of(sources: Iterable[Source]) -> Iterator[AnyPath]:
    """Yield the path of every file that the sources read."""
    return (file.path for source in sources for file in source.table.files())
