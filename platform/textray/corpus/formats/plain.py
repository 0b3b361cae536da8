"""The formats that are plain text: lines, fastText, SNAP's blocks, and a file for each text."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from textray.corpus.files import File
from textray.corpus.formats.table import (
    Malformed,
    Record,
    Table,
    not_blank,
    parsed,
    raw_blocks,
)

FASTTEXT_LABEL = re.compile(r"__label__(\S+)")

SNAP_REVIEW = re.compile(r"\n(?=product/productId:)")
SNAP_ANY_KEY = r"(?:product|review)/\w+"
SNAP_KEY = re.compile(rf"\n({SNAP_ANY_KEY}):")
SNAP_VALUE = rf".*+(?:\n(?!{SNAP_ANY_KEY}:).*+)*+"
SNAP_TEXT = "review/text"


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


def _snap_record(text: str, field: re.Pattern[str], columns: Sequence[str]) -> Record:
    found = field.findall(f"\n{text}")
    fields = dict(found)
    if len(fields) < len(found):
        return Malformed("a repeated field", text)
    if SNAP_TEXT not in fields:
        return Malformed("a missing field", text)
    return [fields.get(name, "").strip() for name in columns]
