"""A folder with one text in each file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self

import pyarrow as pa

from textray.corpus import bad_bytes
from textray.corpus.files import MAX_RECORD, File
from textray.corpus.formats.table import (
    Record,
    Table,
    parsed_blocks,
)

FIRST_FILES = 20  # by which a wrong encoding is known


@dataclass(frozen=True)
class Documents(Table):
    """A folder with one text in each file. The class folder that a file lies in is its label."""

    names: tuple[str, ...] = ("label", "text")
    members: tuple[str, ...] = ()  # the files' paths within the folder
    labels: Mapping[str, str | None] = field(default_factory=dict, hash=False)  # by subfolder

    format = "a file for each text"
    headerless = True

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield the records. They may also be asked for `source`, the name of their own file."""
        self._check_encoding()
        return parsed_blocks((self._record(file, columns) for file in self.files()), columns)

    def files(self) -> Iterator[File]:
        return map(self.file.child, self.members)

    def only(self, files: Sequence[File]) -> Self:
        return replace(self, members=tuple(within(self.file, file) for file in files))

    def _check_encoding(self) -> None:
        """Refuse a folder in which most of the first texts have bad bytes. A few are rejects."""
        heads = {file: file.head() for file in islice(self.files(), FIRST_FILES)}
        bad = [file for file, head in heads.items() if bad_bytes.MARK in head]
        if len(bad) > max(1, len(heads) / 2):
            before, _, _ = heads[bad[0]].partition(bad_bytes.MARK)
            raise bad[0].wrong_encoding(line=before.count("\n") + 1)

    def _record(self, file: File, columns: Sequence[str]) -> Record:
        with file.text() as text:
            content = text.read(MAX_RECORD + 1)
            file.check_size(content)
        subfolder, _, _ = within(self.file, file).rpartition("/")
        label = self.partition.get("label", self.labels.get(subfolder))
        values = {"text": content, "label": label, "source": file.name}
        return [values[name] for name in columns]


def within(folder: File, file: File) -> str:
    """Return a file's path within a folder above it. A key of a bucket keeps its `//`."""
    return str(file.path).removeprefix(f"{str(folder.path).rstrip('/')}/")
