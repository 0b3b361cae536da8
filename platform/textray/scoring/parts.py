"""A part: one chunk's scores as Parquet, with a footer that says which records those are.

So the parts themselves tell what is done, and no second record of it can fall out of step.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from textray.corpus.chunks import Chunk
from textray.corpus.discovery import PARTS
from textray.inference.drift import DriftSums
from textray.storage import paths
from textray.storage.paths import AnyPath

if TYPE_CHECKING:
    from textray.inference.classifier import Classifier

FOOTER_KEY = b"textray"
OWN_COLUMNS = 6  # those before the kept ones
READERS = 16  # of footers, each of which is a request or two to a bucket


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

    @property
    def span(self) -> range:
        """The numbers of its records in their input file."""
        return range(self.first_row, self.first_row + self.rows)


def score_chunk(classifier: "Classifier", chunk: Chunk) -> tuple[Part, bytes, DriftSums]:
    """Score a chunk. Return its footer, the bytes of its Parquet file, and its drift sums."""
    records = chunk.records
    fields = chunk.usable["fields"]
    probabilities = classifier.probabilities(fields)
    scores = classifier.columns(probabilities, records["error"])
    columns = {"source": records["source"], "row": records["row"]}
    columns |= zip(scores.column_names, scores.columns, strict=True)
    for name, column in chunk.kept.items():
        while name.casefold() in map(str.casefold, columns):  # SQL engines ignore a name's case
            name = f"input_{name}"
        columns[name] = column

    part = Part(
        file=chunk.file,
        chunk=chunk.number,
        first_row=chunk.first_row,
        rows=len(chunk),
        errors=chunk.counts("error"),
        star_titles=chunk.star_titles,
        last=chunk.last,
    )
    table = pa.table(columns)
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema, compression="zstd") as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({FOOTER_KEY: json.dumps(vars(part))})
    return part, sink.getvalue().to_pybytes(), classifier.profiler.sums(fields, probabilities)


def list_by_input(folder: AnyPath) -> defaultdict[int, list[AnyPath]]:
    """List the parts in a folder, by the number of their input."""
    found = defaultdict(list)
    for name in sorted(paths.names_in(folder)):
        if match := re.fullmatch(PARTS, name):
            found[int(match[1])].append(folder / name)
    return found


def read_all(files: Collection[AnyPath]) -> list[Part | None]:
    """Read the parts' footers. One that is damaged, or is not ours, gives None."""
    with ThreadPoolExecutor(READERS) as executor:
        return list(executor.map(_read, files))


def kept_columns(path: AnyPath) -> list[pa.Field]:
    """Read the names and types of the input columns that a part carries along."""
    with path.open("rb") as stream:
        return list(pq.read_schema(stream))[OWN_COLUMNS:]


def are_complete(parts: Mapping[int, Part]) -> bool:
    """Whether these parts, by chunk, cover the whole of their input."""
    return bool(parts) and len(parts) == max(parts) + 1 and parts[max(parts)].last


def total_errors(parts: Iterable[Part]) -> Counter[str]:
    """Add up the parts' errors, by reason."""
    return sum((part.errors for part in parts), Counter[str]())


def _read(path: AnyPath) -> Part | None:
    try:
        with path.open("rb") as stream:
            content = json.loads(pq.read_metadata(stream).metadata[FOOTER_KEY])
    except (pa.ArrowInvalid, KeyError):
        return None
    return Part(**content | {"errors": Counter(content["errors"])})
