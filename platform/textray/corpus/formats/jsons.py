"""JSON, as one object a line or as an array. Values are read as text, so their types may drift."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, Self

import pyarrow as pa

from textray.corpus import files
from textray.corpus.columns import name_key
from textray.corpus.files import File
from textray.corpus.formats.table import (
    Malformed,
    Record,
    Table,
    not_blank,
    parsed,
    parsed_blocks,
    raw_blocks,
)
from textray.errors import TextrayError, require

SAMPLE_RECORDS = 1000
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)  # NaN is a missing value
_SPACE = re.compile(r"[\s,]*")


class JsonLines(Table):
    """A file with one JSON object on each line."""

    format = "JSON lines"

    @classmethod
    def probe(cls, file: File, text_names: Collection[str]) -> Self:
        """Take the column names from the keys of the first records."""
        lines = islice(not_blank(chain.from_iterable(file.split())), SAMPLE_RECORDS)
        sample = [_decode(line) for line in lines]
        names = _keys(file, sample)
        require(len(sample) != 1 or not _holds_a_table(sample[0], text_names), _wrong_layout(file))
        return cls(file, names)

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return raw_blocks(map(not_blank, self.file.split()))

    def parse(self, block: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        lines = block["written"].to_pylist()
        return parsed((_record(_decode(line), columns, line) for line in lines), columns)


class JsonArray(Table):
    """A file that is a JSON array of objects."""

    format = "JSON array"

    @classmethod
    def probe(cls, file: File) -> Self:
        """Take the column names from the keys of the first records."""
        table = cls(file)
        return replace(table, names=_keys(file, list(islice(table._items(), SAMPLE_RECORDS))))

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return parsed_blocks((_record(item, columns) for item in self._items()), columns)

    def _items(self) -> Iterator[Any]:
        """Yield one item at a time, where `json.load` would hold all. Arrays may be end to end."""
        with self.file.text() as text:
            held = ""  # read from the file, and decoded as far as `at`
            at = count = 0
            inside = False  # an array
            while more := text.read(max(files.BLOCK, len(held) - at)):
                held = held[at:] + more
                at = 0
                while (at := _skip_space(held, at)) < len(held):
                    if held[at] == ("]" if inside else "["):
                        at += 1
                        inside = not inside
                        continue
                    try:
                        item, end = _DECODER.raw_decode(held, at)
                    except (ValueError, RecursionError):
                        break
                    if not (inside and re.match(r"[\s,\]]", held[end : end + 1])):
                        break  # a number may go on in the next block
                    self.file.check_size(held[at:end])
                    yield item
                    at = end
                    count += 1
                if len(held) - at > files.MAX_RECORD:
                    break
        if inside or held[at:]:
            raise TextrayError(
                f"{self.file.name}: record {count} of the JSON array is cut off, invalid, or over "
                f"the limit of {files.MAX_RECORD:,} characters: {held[at : at + 60]!r}"
            )


def _skip_space(text: str, start: int) -> int:
    space = _SPACE.match(text, start)
    assert space
    return space.end()


def _decode(line: str) -> Any:
    try:
        return _DECODER.decode(line.lstrip("\ufeff"))  # as where files were joined end to end
    except (ValueError, RecursionError):
        return None


def _keys(file: File, sample: Sequence[Any]) -> tuple[str, ...]:
    objects: Iterable[dict[str, Any]] = (item for item in sample if isinstance(item, dict))
    names = tuple(dict.fromkeys(key for item in objects for key in item))
    require(names or not sample, _wrong_layout(file))
    return names


def _holds_a_table(item: dict[str, Any], text_names: Collection[str]) -> bool:
    """Whether an object is a whole table, which would pass for one record.

    pandas saves a table so by default, and other programs as `{"data": [...]}`.
    """
    plain = [key for key, value in item.items() if not isinstance(value, dict | list)]
    return len(plain) < len(item) and not any(name_key(key) in text_names for key in plain)


def _wrong_layout(file: File) -> str:
    return (
        f"{file.name} is neither JSON lines, with a record on each line, nor an array of records. "
        'From pandas, save it with orient="records".'
    )


def _record(item: Any, columns: Sequence[str], written: str = "") -> Record:
    if not isinstance(item, dict):
        return Malformed("no valid JSON object", written or json.dumps(item))
    return [_text(item.get(name)) for name in columns]


def _text(value: Any) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # JSON can spell half an emoji, and UTF-8 cannot.
    return text if text.isascii() else text.encode(errors="replace").decode()
