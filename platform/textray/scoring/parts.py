"""A part: one chunk's scores as Parquet, with a footer that says which records those are.

So the parts themselves tell what is done, and no second record of it can fall out of step.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from textray.corpus.chunks import Chunk
from textray.corpus.discovery import PARTS
from textray.inference.drift import DriftSums
from textray.scoring import values
from textray.storage import paths
from textray.storage.paths import AnyPath

if TYPE_CHECKING:
    from textray.inference.classifier import Classifier

FOOTER_KEY = b"textray"
OWN_COLUMNS = ("source", "row", "prediction", "confidence", "probabilities", "error")


@dataclass(frozen=True)
class KeptColumn:
    """An input column that every part carries along."""

    column: str  # its name in the inputs
    name: str  # and in the parts
    type: pa.DataType


@dataclass(frozen=True)
class Part:
    """A part's footer: which records it holds, and their counts."""

    file: int
    chunk: int
    first_row: int
    rows: int
    errors: Counter[str]
    star_titles: int
    last: bool

    @property
    def name(self) -> str:
        """The name of the part's file."""
        return f"part-{self.file:05}-{self.chunk:06}.parquet"

    def is_of(self, chunk: Chunk) -> bool:
        """Whether a chunk has the very records that this part has."""
        return (self.first_row, self.rows, self.last) == (chunk.first_row, len(chunk), chunk.last)


def scores_of(classifier: "Classifier", chunk: Chunk) -> tuple[pa.Table, DriftSums]:
    """Score a chunk, and return OWN_COLUMNS and its drift sums."""
    fields = chunk.usable["fields"]
    probabilities = classifier.probabilities(fields)
    scores = classifier.columns(probabilities, chunk.records["error"])
    # A prepared shard carries along the file and the row that each text came from.
    origin = [chunk.kept.get(name, chunk.records[name]) for name in ("source", "row")]
    table = pa.table([*origin, *scores.columns], names=OWN_COLUMNS)
    return table, classifier.profiler.sums(fields, probabilities)


def score_chunk(
    classifier: "Classifier", chunk: Chunk, kept: Sequence[KeptColumn]
) -> tuple[Part, bytes, DriftSums]:
    """Score a chunk. Return its footer, the bytes of its Parquet file, and its drift sums."""
    scores, sums = scores_of(classifier, chunk)
    part = Part(
        file=chunk.file,
        chunk=chunk.number,
        first_row=chunk.first_row,
        rows=len(chunk),
        errors=chunk.counts("error"),
        star_titles=chunk.star_titles,
        last=chunk.last,
    )
    return part, _encode(scores, kept, chunk.kept, json.dumps(vars(part))), sums


def with_columns(content: bytes, kept: Sequence[KeptColumn]) -> bytes:
    """Return a part's file with these kept columns: its own in their new types, or else nulls."""
    table, footer = decode(content)
    own = {name: table[name].combine_chunks() for name in table.column_names}
    return _encode(table.select(OWN_COLUMNS), kept, own, footer)


def decode(content: bytes) -> tuple[pa.Table, bytes | None]:
    """Return a part's rows and its footer, which format 1 lacks. Each page's CRC is checked."""
    with pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True) as file:
        return file.read(use_threads=False), (file.metadata.metadata or {}).get(FOOTER_KEY)


def read_column(files: Iterable[AnyPath], column: KeptColumn) -> Iterator[pa.Array]:
    """Yield a kept column's values from the parts that have it."""
    for path in files:
        with path.open("rb") as stream, pq.ParquetFile(stream) as file:
            if column.name in file.schema_arrow.names:
                for block in file.read([column.name])[column.name].chunks:
                    yield values.convert(block, column.type)


def input_number(name: str) -> int:
    """Return the number of the input that the part of this name is from."""
    match = re.fullmatch(PARTS, name)
    assert match
    return int(match[1])


def read_footers(files: Iterable[AnyPath]) -> list[Part | None]:
    """Read the footers of healthy parts. One of format 1 gives None."""
    with ThreadPoolExecutor(paths.REQUESTS) as executor:
        return list(executor.map(_read_footer, files))


def parse_footer(footer: bytes) -> Part:
    """Turn a footer's JSON into a record."""
    content = json.loads(footer)
    return Part(**content | {"errors": Counter(content["errors"])})


def are_complete(parts: Mapping[int, Part]) -> bool:
    """Whether these parts, by chunk, hold each record of their input once."""
    ordered = [parts[chunk] for chunk in sorted(parts)]
    rows = 0
    for part in ordered:
        if part.first_row != rows or part.last != (part is ordered[-1]):
            return False
        rows += part.rows
    return bool(parts)


def total_errors(parts: Iterable[Part]) -> Counter[str]:
    """Add up the parts' errors, by reason."""
    return sum((part.errors for part in parts), Counter[str]())


def _encode(
    scores: pa.Table,
    kept: Sequence[KeptColumn],
    columns: Mapping[str, pa.Array],
    footer: str | bytes | None,
) -> bytes:
    table = scores.replace_schema_metadata()
    for each in kept:
        column = columns.get(each.name, pa.nulls(len(scores)))
        table = table.append_column(each.name, values.convert(column, each.type))
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema, compression="zstd", write_page_checksum=True) as file:
        file.write_table(table)
        if footer:
            file.add_key_value_metadata({FOOTER_KEY: footer})
    return bytes(sink.getvalue())


def _read_footer(path: AnyPath) -> Part | None:
    with path.open("rb") as stream:
        footer = (pq.read_metadata(stream).metadata or {}).get(FOOTER_KEY)
    return parse_footer(footer) if footer else None
