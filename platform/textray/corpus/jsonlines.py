"""One JSON object a line. Values are read as text, so their types may drift."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

from textray.corpus.files import Batch, File, batched
from textray.errors import require

SAMPLE_RECORDS = 1000
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)  # NaN is a missing value


@dataclass(frozen=True)
class JsonLines:
    file: File
    names: tuple[str, ...]

    @classmethod
    def probe(cls, file: File) -> Self:
        sample = list(islice(_objects(file), SAMPLE_RECORDS))
        names = dict.fromkeys(key for record in sample if record for key in record)
        require(names or not sample, f"{file.name} is not JSON lines: one object on each line.")
        return cls(file, tuple(names))

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        records = (
            "no valid JSON object" if record is None else [_text(record.get(c)) for c in columns]
            for record in _objects(self.file)
        )
        return batched(records, len(columns))


def _objects(file: File) -> Iterator[dict[str, Any] | None]:
    for line in filter(str.strip, file.lines()):
        try:
            record = _DECODER.decode(line)
        except (ValueError, RecursionError):
            record = None
        yield record if isinstance(record, dict) else None


def _text(value: Any) -> bytes | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace")  # JSON can spell half an emoji, and UTF-8 cannot
