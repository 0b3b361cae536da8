"""A folder with one text in each file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from textray.corpus.files import MAX_RECORD, File
from textray.corpus.formats.table import (
    Record,
    Table,
    parsed_blocks,
)

DOCUMENT_SUFFIXES = ("", ".txt", ".text", ".md", ".eml", ".htm", ".html")


@dataclass(frozen=True)
class Documents(Table):
    """A folder with one text in each file. The subfolder that a file lies in is its label."""

    names: tuple[str, ...] = ("label", "text")
    nested: bool = True  # files beside the subfolders are then notes, and no documents
    members: tuple[str, ...] | None = None  # paths within the folder; by default, all

    format = "a file for each text"
    headerless = True

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield the records. They may also be asked for `source`, the name of their own file."""
        return parsed_blocks((self._record(file, columns) for file in self.files()), columns)

    def files(self) -> Iterator[File]:
        if self.members is not None:
            return map(self.file.child, self.members)
        found = filter(is_document, walk(self.file))
        return (file for file in found if (file.path.parent != self.file.path) == self.nested)

    def only(self, files: Sequence[File]) -> Self:
        return replace(self, members=tuple("/".join(self._within(file)) for file in files))

    def _within(self, file: File) -> Sequence[str]:
        return file.path.parts[len(self.file.path.parts) :]

    def _record(self, file: File, columns: Sequence[str]) -> Record:
        with file.text() as text:
            content = text.read(MAX_RECORD + 1)
            file.check_size(content)
        label = self._within(file)[0] if self.nested else None
        values = {"text": content, "label": label, "source": file.name}
        return [values[name] for name in columns]


def is_document(file: File) -> bool:
    """Whether a file is named as one that holds a single text."""
    return file.suffix in DOCUMENT_SUFFIXES or file.suffix[1:].isdecimal()


def walk(top: File) -> Iterator[File]:
    """Yield a file, or all those in a folder that are not hidden, in order of name."""
    if not top.path.is_dir():
        yield top
        return
    for child in top.children():
        if not child.path.name.startswith((".", "_", "~$")):  # the marks of macOS, Spark and Excel
            yield from walk(child)
