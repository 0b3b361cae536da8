"""JSON, as one object a line or as an array.

Values are read as text, so their types may drift, and a number stays as it was written. A field of
a nested object is a column too, under a name such as `data.text`.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, Self

import pyarrow as pa

from textray.corpus import bad_bytes, files
from textray.corpus.columns import Hints, name_key
from textray.corpus.files import File
from textray.corpus.formats.table import (
    Malformed,
    Record,
    Table,
    not_blank,
    parse_each,
    parsed_blocks,
    raw_blocks,
)
from textray.errors import TextrayError, require

SAMPLE_RECORDS = 1000
MOST_DEPTH = 3  # of the nested fields that are listed as columns
MOST_NESTED = 200  # such fields; any other can still be named
TOO_DEEP = "values nested too deeply"


class _Number(str):
    """A number as it was written. As a float, the id 1.10 would become 1.1."""


_DECODER = json.JSONDecoder(
    strict=False,
    parse_int=_Number,
    parse_float=_Number,
    parse_constant=lambda _: None,  # NaN is a missing value
)
_SPACE = re.compile(r"[\s,]*")


class JsonLines(Table):
    """A file with one JSON object on each line."""

    format = "JSON lines"

    @classmethod
    def probe(cls, file: File, hints: Hints) -> Self:
        """Take the column names from the keys of the first records."""
        lines = islice(not_blank(chain.from_iterable(file.split())), SAMPLE_RECORDS)
        sample = [_decode(line) for line in lines]
        names = _keys(file, sample)
        require(len(sample) != 1 or not _holds_a_table(sample[0], hints), _wrong_layout(file))
        return cls(file, names)

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return raw_blocks(map(not_blank, self.file.split()))

    def parse(self, block: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        return parse_each(block, columns, lambda line: _record(_decode(line), columns, line))

    def find_late(self, name: str) -> str | None:
        key = _key_pattern(name)
        for lines in self.file.split():
            if key.search("".join(lines)):
                items = (_decode(line) for line in lines if key.search(line))
                if found := _spelling(name, items):
                    return found
        return None


class JsonArray(Table):
    """A file that is a JSON array of objects."""

    format = "JSON array"

    @classmethod
    def probe(cls, file: File) -> Self:
        """Take the column names from the keys of the first records."""
        table = cls(file)
        return replace(
            table, names=_keys(file, [item for item, _ in islice(table._items(), SAMPLE_RECORDS)])
        )

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        records = (_record(item, columns, written) for item, written in self._items())
        return parsed_blocks(records, columns)

    def find_late(self, name: str) -> str | None:
        key = _key_pattern(name)
        return _spelling(name, (item for item, written in self._items() if key.search(written)))

    def _items(self) -> Iterator[tuple[Any, str]]:
        """Yield each item and its text; `json.load` would hold all. Arrays may be end to end."""
        held = ""  # read from the file, and decoded as far as `at`
        at = count = wanted = 0
        inside = False  # an array
        for piece in chain(self.file.pieces(), [None]):
            held = held[at:] + (piece or "")
            at = 0
            if piece is not None and len(held) < wanted:
                continue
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
                    break  # a number may go on in the next piece
                self.file.check_size(held[at:end])
                yield item, held[at:end]
                at = end
                count += 1
            if len(held) - at > files.MAX_RECORD:
                break
            wanted = 2 * (len(held) - at)  # so that a long record is tried seldom
        if inside or held[at:]:
            raise TextrayError(
                f"{self.file.name}: record {count} of the JSON array is cut off, invalid, nested "
                f"too deeply, or over the limit of {files.MAX_RECORD:,} characters: "
                f"{bad_bytes.shown(held[at : at + 60])!r}"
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
    objects = [item for item in sample if isinstance(item, dict)]
    own = dict.fromkeys(key for item in objects for key in item)
    require(own or not sample, _wrong_layout(file))
    nested = dict.fromkeys(name for item in objects for name in _nested_keys(item, MOST_DEPTH))
    names = dict.fromkeys([*own, *islice(nested, MOST_NESTED)])
    return tuple(name for name in names if name == _encodable(name))


def _nested_keys(item: dict[str, Any], depth: int) -> Iterator[str]:
    for key, value in item.items():
        if isinstance(value, dict) and depth:
            for inner in chain(value, _nested_keys(value, depth - 1)):
                yield f"{key}.{inner}"


def _key_pattern(name: str) -> re.Pattern[str]:
    """Return a pattern that any record with this field matches, which is quicker than parsing."""
    last = name.rpartition(".")[2]
    return re.compile(f'"(?i:{re.escape(last)})"' if last.isascii() else "")


def _spelling(name: str, items: Iterable[Any]) -> str | None:
    """Return a field's name as the first item that has it spells it."""
    for item in items:
        if isinstance(item, dict):
            if _field(item, name) is not None:
                return name
            for key in item:
                if name_key(key) == name_key(name):
                    return key
    return None


def _holds_a_table(item: dict[str, Any], hints: Hints) -> bool:
    """Whether an object is a whole table, which would pass for one record.

    pandas saves a table so by default, and other programs as `{"data": [...]}`.
    """
    plain = [key for key, value in item.items() if not isinstance(value, dict | list)]
    return len(plain) < len(item) and not any(hints.names_a_text(key) for key in plain)


def _wrong_layout(file: File) -> str:
    return (
        f"{file.name} is neither JSON lines, with a record on each line, nor an array of records. "
        'From pandas, save it with orient="records".'
    )


def _record(item: Any, columns: Sequence[str], written: str) -> Record:
    if not written.isascii() and bad_bytes.MARK in written:
        return Malformed(bad_bytes.REASON, written)
    if not isinstance(item, dict):
        return Malformed("no valid JSON object", written)
    try:
        return [_text(_field(item, name)) for name in columns]
    except RecursionError:
        return Malformed(TOO_DEEP, written)


def _field(item: dict[str, Any], name: str) -> Any:
    """Return a field's value. The dots of a name that is no key lead into nested objects."""
    if name in item or "." not in name:
        return item.get(name)
    for key, value in item.items():
        if isinstance(value, dict) and name.startswith(f"{key}."):
            return _field(value, name.removeprefix(f"{key}."))
    return None


def _text(value: Any) -> str | None:
    if value is None:
        return None
    return _encodable(value if isinstance(value, str) else _as_json(value))


def _as_json(value: Any) -> str:
    """Write a value as `json.dumps` would, but with its numbers as they were written."""
    if isinstance(value, _Number):
        return value
    if isinstance(value, list):
        return f"[{', '.join(map(_as_json, value))}]"
    if isinstance(value, dict):
        pairs = [f"{_as_json(key)}: {_as_json(inner)}" for key, inner in value.items()]
        return f"{{{', '.join(pairs)}}}"
    return json.dumps(value, ensure_ascii=False)


def _encodable(text: str) -> str:
    """Replace half an emoji, which JSON can spell and UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()
