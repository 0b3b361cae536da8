"""The 2013 Amazon dump from SNAP: a block of `key: value` lines for each review, in Latin-1.

A value may run over several lines, blank ones too. So it ends only where the next key starts.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import pyarrow as pa

from textray.corpus.files import File
from textray.corpus.formats.table import Malformed, Record, Table, parsed, raw_blocks

REVIEW = re.compile(r"\n(?=product/productId:)")
KEY = re.compile(r"\n((?:product|review)/\w+):")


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
        keys = [*KEY.findall(f"\n{file.head()}"), "review/summary", "review/text"]
        return cls(file, tuple(dict.fromkeys(keys)))

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        # What stands above the first review is no record, unless it has a review's keys.
        return raw_blocks(
            [text for text in block if text.startswith("product/") or KEY.search(f"\n{text}")]
            for block in self.file.split(REVIEW)
        )

    def parse(self, block: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        return parsed((_record(text, columns) for text in block[0].to_pylist()), columns)


def _record(text: str, columns: Sequence[str]) -> Record:
    pieces = KEY.split(f"\n{text}")
    fields = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    if 2 * len(fields) + 1 < len(pieces):
        return Malformed("a repeated field", text)
    if "review/text" not in fields:
        return Malformed("a missing field", text)
    return [fields.get(name, "").strip() for name in columns]
