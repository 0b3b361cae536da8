"""The formats that are plain text: lines with or without labels, fastText, and SNAP's blocks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import mean
from typing import Self

import pyarrow as pa

from textray.corpus import bad_bytes
from textray.corpus.columns import Hints
from textray.corpus.content import NEARLY_ALL, Content
from textray.corpus.files import HEAD, File
from textray.corpus.formats.table import (
    Malformed,
    Record,
    Table,
    holds_labels,
    not_blank,
    parse_each,
    raw_blocks,
)
from textray.corpus.label_forms import SEVERAL

SEPARATORS = "\t|@;, "  # between a label and its text, the rarest in prose first
UNLIKE_A_WORD = re.compile(r"[-+]?\d+(\.\d+)?|[A-Z]{2,}|\w+([:_/.]\w+)+")

COMMAS = ",\N{FULLWIDTH COMMA}"
FASTTEXT_LABEL = re.compile(r"__label__(\S+)")
LABEL_TO_COMMA = re.compile(rf"__label__([^\s{COMMAS}]+)[{COMMAS}]?")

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
        return parse_each(block, columns, lambda line: self._record(line, columns))

    def _record(self, line: str, columns: Sequence[str]) -> Record:
        return [line if name == "text" else None for name in columns]


@dataclass(frozen=True)
class LabelledLines(Lines):
    """One text a line, with its label before or after it, as in `DESC:def What is a fjord ?`."""

    separator: str = " "
    label_first: bool = True

    format = "labelled lines"

    @classmethod
    def probe(cls, file: File, lines: Sequence[str], hints: Hints) -> Self | None:
        """Find the separator beside which the first lines have a label, if there is one."""
        for separator, label_first in product(SEPARATORS, (True, False)):
            table = cls(file, separator=separator, label_first=label_first)
            pairs = [pair for pair in map(table._split, lines) if all(pair)]
            labels = Content.of([label for label, _ in pairs])
            fits = len(pairs) >= NEARLY_ALL * len(lines) and holds_labels(labels, hints)
            if fits and not table._may_be_prose(labels, [text for _, text in pairs]):
                return table
        return None

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return raw_blocks(map(not_blank, self.file.split()))

    def _split(self, line: str) -> tuple[str, str]:
        """Return a line's label and its text."""
        line = line.replace("\N{NO-BREAK SPACE}", " ")
        if self.label_first:
            label, _, text = line.strip().partition(self.separator)
        else:
            text, _, label = line.strip().rpartition(self.separator)
        return label.strip(), text.strip()

    def _may_be_prose(self, labels: Content, texts: Sequence[str]) -> bool:
        """Whether what would be the labels may be the first or last words of sentences."""
        if not all(any(map(str.isalnum, label)) for label in labels.counts):
            return True
        if all(UNLIKE_A_WORD.fullmatch(label) for label in labels.counts):
            return False
        starts_anew = mean(text[0].isupper() for text in texts) > 0.5
        has_capital = any(label[0].isupper() for label in labels.counts)
        if self.separator != " ":  # as in "Well, it works"
            return self.separator in ",;" and has_capital and not starts_anew
        if not self.label_first:
            return True
        words = {label.casefold() for label in labels.counts}
        also_inside = mean(not words.isdisjoint(text.casefold().split()) for text in texts)
        return not starts_anew and (has_capital or labels.is_constant or also_inside > 0.1)

    def _record(self, line: str, columns: Sequence[str]) -> Record:
        label, text = self._split(line)
        if not (label and text) and self.separator not in line.strip():
            return Malformed("the wrong number of fields", line)
        return [text if name == "text" else label for name in columns]


@dataclass(frozen=True)
class FastText(Lines):
    """One text a line, with fastText's `__label__` marks."""

    mark: re.Pattern[str] = FASTTEXT_LABEL

    format = "fastText"

    @classmethod
    def probe(cls, file: File, lines: Sequence[str]) -> Self | None:
        """Take a file for fastText's if at least half of its first lines have a label mark.

        Where nearly every label runs into a comma, that comma is what ends it.
        """
        labels = [found[1] for found in map(FASTTEXT_LABEL.search, lines) if found]
        if not labels or len(labels) < len(lines) / 2:
            return None
        with_comma = mean(not set(COMMAS).isdisjoint(label) for label in labels)
        return cls(file, mark=LABEL_TO_COMMA if with_comma >= NEARLY_ALL else FASTTEXT_LABEL)

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return raw_blocks(map(not_blank, self.file.split()))

    def _record(self, line: str, columns: Sequence[str]) -> Record:
        pieces = self.mark.split(line.lstrip("\ufeff"))
        labels = set(pieces[1::2])
        if len(labels) > 1 and "label" in columns:
            return Malformed(SEVERAL, line)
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
            is_utf_8 = bad_bytes.is_mostly_utf_8(stream.read(HEAD).splitlines())
        file = replace(file, encoding=file.encoding or ("utf-8" if is_utf_8 else "latin-1"))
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
        return parse_each(block, columns, lambda text: _snap_record(text, field, columns))


def _snap_record(text: str, field: re.Pattern[str], columns: Sequence[str]) -> Record:
    found = field.findall(f"\n{text}")
    fields = dict(found)
    if len(fields) < len(found):
        return Malformed("a repeated field", text)
    if SNAP_TEXT not in fields:
        return Malformed("a missing field", text)
    return [fields.get(name, "").strip() for name in columns]
