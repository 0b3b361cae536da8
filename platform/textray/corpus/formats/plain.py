"""The formats that are plain text: lines, fastText, SNAP's blocks, and a file for each text."""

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

FASTTEXT_LABEL = re.compile(r"__label__(\S+)")

SNAP_REVIEW = re.compile(r"\n(?=product/productId:)")
SNAP_ANY_KEY = r"(?:product|review)/\w+"
SNAP_KEY = re.compile(rf"\n({SNAP_ANY_KEY}):")
SNAP_VALUE = rf".*+(?:\n(?!{SNAP_ANY_KEY}:).*+)*+"
SNAP_TEXT = "review/text"

DOCUMENT_SUFFIXES = ("", ".txt", ".text", ".md", ".eml", ".htm", ".html")


@dataclass(frozen=True)
class Lines(Table):
    """One text a line, with no label. Blank lines are records, so `row` is the line's number."""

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
    """One text a line, with fastText's `__label__` marks."""

    format = "fastText"

    @staticmethod
    def fits(lines: Sequence[str]) -> bool:
        """Whether at least half of a file's first lines have a label mark."""
        labelled = sum(1 for line in lines if FASTTEXT_LABEL.search(line))
        return bool(lines) and labelled >= len(lines) / 2

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return raw_blocks(map(not_blank, self.file.split()))

    def _record(self, line: str, columns: Sequence[str]) -> Record:
        pieces = FASTTEXT_LABEL.split(line.lstrip("\ufeff"))
        labels = set(pieces[1::2])
        if len(labels) > 1 and "label" in columns:
            return Malformed("several labels", line)
        values = {"text": "".join(pieces[::2]), "label": min(labels, default=None)}
        return [values[name] for name in columns]


class Snap(Table):
    """The 2013 Amazon dump from SNAP: a block of `key: value` lines for each review, in Latin-1.

    A value may run over several lines, blank ones too. So it ends only where the next key starts.
    """

    format = "SNAP blocks"

    @staticmethod
    def fits(head: str) -> bool:
        """Whether the start of a file has a review's keys."""
        return bool(SNAP_REVIEW.search(f"\n{head}")) and "\nreview/score:" in head

    @classmethod
    def probe(cls, file: File) -> Self:
        """Tell the file's encoding, and take the column names from its first reviews."""
        with file.open() as stream:
            marked = stream.read(3) == codecs.BOM_UTF8
        file = replace(file, encoding=file.encoding or ("utf-8" if marked else "latin-1"))
        keys = [*SNAP_KEY.findall(f"\n{file.head()}"), "review/summary", SNAP_TEXT]
        return cls(file, tuple(dict.fromkeys(keys)))

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        # What stands above the first review is no record, unless it has a review's keys.
        return raw_blocks(
            [text for text in block if text.startswith("product/") or SNAP_KEY.search(f"\n{text}")]
            for block in self.file.split(SNAP_REVIEW)
        )

    def parse(self, block: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        field = re.compile(rf"\n({'|'.join({SNAP_TEXT, *columns})}):({SNAP_VALUE})")
        records = (_snap_record(text, field, columns) for text in block[0].to_pylist())
        return parsed(records, columns)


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


def _snap_record(text: str, field: re.Pattern[str], columns: Sequence[str]) -> Record:
    found = field.findall(f"\n{text}")
    fields = dict(found)
    if len(fields) < len(found):
        return Malformed("a repeated field", text)
    if SNAP_TEXT not in fields:
        return Malformed("a missing field", text)
    return [fields.get(name, "").strip() for name in columns]
