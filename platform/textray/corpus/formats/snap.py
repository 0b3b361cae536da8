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
