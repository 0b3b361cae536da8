"""One text a line: plain, or with fastText's `__label__` marks.

The 2013 Amazon dump from SNAP: a block of `key: value` lines for each review, in Latin-1.

A value may run over several lines, blank ones too. So it ends only where the next key starts.

A folder with one text in each file. The subfolder that a file lies in is its label.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from textray.corpus.files import MAX_RECORD, File
from textray.corpus.formats.table import (
    Malformed,
    Record,
    Table,
    not_blank,
    parsed,
    parsed_blocks,
    raw_blocks,
)

LABEL = re.compile(r"__label__(\S+)")


@dataclass(frozen=True)
class Lines(Table):
    """A blank line is a record too, so that `row` is the line's number."""

    names: tuple[str, ...] = ("label", "text")

    format = "plain lines"
    headerless = True

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return raw_blocks(self.file.split())

    def parse(self, block: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        return parsed((self._record(line, columns) for line in block[0].to_pylist()), columns)

    def _record(self, line: str, columns: Sequence[str]) -> Record:
        return [line if name == "text" else None for name in columns]


class FastText(Lines):
    format = "fastText"

    @staticmethod
    def fits(lines: Sequence[str]) -> bool:
        return sum(bool(LABEL.search(line)) for line in lines) * 2 >= len(lines) > 0

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return raw_blocks(map(not_blank, self.file.split()))

    def _record(self, line: str, columns: Sequence[str]) -> Record:
        pieces = LABEL.split(line.lstrip("\ufeff"))
        labels = set(pieces[1::2])
        if len(labels) > 1 and "label" in columns:
            return Malformed("several labels", line)
        values = {"text": "".join(pieces[::2]), "label": min(labels, default=None)}
        return [values[name] for name in columns]


REVIEW = re.compile(r"\n(?=product/productId:)")
ANY_KEY = r"(?:product|review)/\w+"
KEY = re.compile(rf"\n({ANY_KEY}):")
VALUE = rf".*+(?:\n(?!{ANY_KEY}:).*+)*+"
TEXT = "review/text"


class Snap(Table):
    format = "SNAP blocks"

    @staticmethod
    def fits(head: str) -> bool:
        return bool(REVIEW.search(f"\n{head}")) and "\nreview/score:" in head

    @classmethod
    def probe(cls, file: File) -> Self:
        with file.open() as stream:
            marked = stream.read(3) == codecs.BOM_UTF8
        file = replace(file, encoding=file.encoding or ("utf-8" if marked else "latin-1"))
        keys = [*KEY.findall(f"\n{file.head()}"), "review/summary", TEXT]
        return cls(file, tuple(dict.fromkeys(keys)))

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        # What stands above the first review is no record, unless it has a review's keys.
        return raw_blocks(
            [text for text in block if text.startswith("product/") or KEY.search(f"\n{text}")]
            for block in self.file.split(REVIEW)
        )

    def parse(self, block: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        field = re.compile(rf"\n({'|'.join({TEXT, *columns})}):({VALUE})")
        return parsed((_record(text, field, columns) for text in block[0].to_pylist()), columns)


def _record(text: str, field: re.Pattern[str], columns: Sequence[str]) -> Record:
    found = field.findall(f"\n{text}")
    fields = dict(found)
    if len(fields) < len(found):
        return Malformed("a repeated field", text)
    if TEXT not in fields:
        return Malformed("a missing field", text)
    return [fields.get(name, "").strip() for name in columns]


SUFFIXES = ("", ".txt", ".text", ".md", ".eml", ".htm", ".html")


@dataclass(frozen=True)
class Documents(Table):
    names: tuple[str, ...] = ("label", "text")
    nested: bool = True  # files beside the subfolders are then notes, and no documents
    members: tuple[str, ...] | None = None  # paths within the folder; by default, all

    format = "a file for each text"
    headerless = True

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Beside its columns it has `source`, the name of each record's own file."""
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
            file.check_size(content := text.read(MAX_RECORD + 1))
        label = self._within(file)[0] if self.nested else None
        values = {"text": content, "label": label, "source": file.name}
        return [values[name] for name in columns]


def is_document(file: File) -> bool:
    return file.suffix in SUFFIXES or file.suffix[1:].isdecimal()


def walk(top: File) -> Iterator[File]:
    """A file, or all those in a folder, in order of name."""
    if not top.path.is_dir():
        yield top
        return
    for child in top.children():
        if not child.path.name.startswith((".", "_", "~$")):  # the marks of macOS, Spark and Excel
            yield from walk(child)
