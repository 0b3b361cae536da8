"""One text a line: plain, or with fastText's `__label__` marks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from textray.corpus.formats.table import Malformed, Record, Table, not_blank, parsed, raw_blocks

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
