"""A folder with one text in each file. The subfolder that a file lies in is its label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from textray.corpus.files import MAX_RECORD, File
from textray.corpus.formats.table import Record, Table, parsed_blocks

SUFFIXES = ("", ".txt", ".text", ".md", ".eml", ".htm", ".html")


@dataclass(frozen=True)
class Documents(Table):
    names: tuple[str, ...] = ("label", "text")
    nested: bool = True  # files beside the subfolders are then notes, and no documents

    format = "a file for each text"
    headerless = True

    @property
    def size(self) -> int:
        return sum(file.path.stat().st_size for file in self.files())

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Beside its columns it has `source`, the name of each record's own file."""
        return parsed_blocks((self._record(file, columns) for file in self.files()), columns)

    def files(self) -> Iterator[File]:
        for file in walk(self.file):
            if is_document(file) and (file.path.parent != self.file.path) == self.nested:
                yield file

    def _record(self, file: File, columns: Sequence[str]) -> Record:
        with file.text() as text:
            file.check_size(content := text.read(MAX_RECORD + 1))
        label = file.path.relative_to(self.file.path).parts[0] if self.nested else None
        values = {"text": content, "label": label, "source": file.name}
        return [values[name] for name in columns]


def is_document(file: File) -> bool:
    return file.suffix in SUFFIXES or file.suffix[1:].isdecimal()


def walk(top: File) -> Iterator[File]:
    """A file, or all those in a folder, in order of name."""
    if not top.path.is_dir():
        yield top
        return
    for child in sorted(top.path.iterdir()):
        if not child.name.startswith((".", "_", "~$")):  # the marks of macOS, Spark and Excel
            yield from walk(replace(top, name=str(Path(top.name, child.name)), path=child))
