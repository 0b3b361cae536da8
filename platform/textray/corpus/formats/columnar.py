"""What Parquet, ORC and Arrow files share: columns with types, read in blocks of bounded size."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.corpus.files import MAX_RECORD, File
from textray.corpus.formats.table import BLOCK_ROWS, Table

BLOCK_BYTES = MAX_RECORD  # so a text over the record limit is alone in its block

# A column's name, then those of the struct fields that lead to a value.
Route = tuple[str, ...]


@dataclass(frozen=True)
class Columnar(Table):
    """A file with a schema. Each field of a struct is a column too, such as `data.text`."""

    types: tuple[pa.DataType, ...] = ()
    routes: Mapping[str, Route] = field(default_factory=dict, hash=False)  # of struct fields
    numbered: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)

    @classmethod
    def probe(cls, file: File) -> Self:
        """Read the columns' names and types."""
        return cls.with_schema(file, cls._schema(file))

    @classmethod
    def with_schema(cls, file: File, schema: pa.Schema) -> Self:
        """Return the table of a file whose schema is known."""
        taken = set(schema.names)
        columns = [
            (".".join(route), route, kind)
            for column in schema
            for route, kind in _with_fields((column.name,), column.type)
            if len(route) == 1 or ".".join(route) not in taken
        ]
        features = _features(schema)
        classes = {name: _class_names(features, route) for name, route, _ in columns}
        return cls(
            file,
            names=tuple(name for name, _, _ in columns),
            types=tuple(kind for _, _, kind in columns),
            routes={name: route for name, route, _ in columns if len(route) > 1},
            numbered={name: names for name, names in classes.items() if names},
        )

    def type(self, column: str) -> pa.DataType:
        return self.types[self.names.index(column)] if column in self.names else pa.string()

    def numbered_classes(self, column: str) -> tuple[str, ...]:
        return self.numbered.get(column, ())

    def blocks(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for batch in self._batches(list(dict.fromkeys(columns))):
            values = [self._column(batch, name) for name in columns]
            whole = pa.record_batch([*values, pa.nulls(len(batch), "str")], [*columns, "error"])
            for start in range(0, len(whole), BLOCK_ROWS):
                yield from self._bounded(whole.slice(start, BLOCK_ROWS))

    @classmethod
    def _schema(cls, file: File) -> pa.Schema:
        raise NotImplementedError

    def _batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield the file's rows in batches of any size, with at least these columns."""
        raise NotImplementedError

    def _route(self, column: str) -> Route:
        return self.routes.get(column, (column,))

    def _outer(self, columns: list[str]) -> list[str]:
        """Return the file's own columns that hold these columns and fields."""
        return list(dict.fromkeys(self._route(name)[0] for name in columns))

    def _column(self, batch: pa.RecordBatch, column: str) -> pa.Array:
        outer, *fields = self._route(column)
        values = batch[outer]
        for name in fields:
            values = pc.struct_field(values, [name])
        if pa.types.is_string_view(values.type):  # each slice of it would count all its bytes
            return values.cast(pa.large_string())
        return values

    def _bounded(self, block: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Halve a block until its pieces are small enough, and decode their dictionaries.

        Otherwise every block would carry its own copy of a dictionary.
        """
        is_large = sum(map(_decoded_bytes, block.columns)) > BLOCK_BYTES
        if is_large and len(block) > 1:
            yield from self._bounded(block.slice(0, len(block) // 2))
            yield from self._bounded(block.slice(len(block) // 2))
            return
        columns = [
            column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
            for column in block.columns
        ]
        if is_large:
            for column in filter(_holds_text, columns):
                written = column.cast(pa.large_binary())[0].as_py() or b""
                self.file.check_size(written.decode(errors="replace"))
        yield pa.record_batch(columns, block.column_names)


def gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join small batches until they have a block's rows or its bytes."""
    pending: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        pending.append(batch)
        rows += len(batch)
        size += sum(map(_decoded_bytes, batch.columns))
        if rows >= BLOCK_ROWS or size > BLOCK_BYTES:
            yield pa.concat_batches(pending) if len(pending) > 1 else batch
            pending = []
            rows = size = 0
    if pending:
        yield pa.concat_batches(pending)


def _decoded_bytes(column: pa.Array) -> int:
    """Return the size that a column has once its dictionary, if any, is decoded."""
    if not pa.types.is_dictionary(column.type):
        return column.nbytes
    texts = column.dictionary
    if not (_holds_text(texts) and len(texts)):
        return column.indices.nbytes
    # Measuring only the texts in use keeps the cost apart from the dictionary's size.
    is_wide = texts.type in (pa.large_string(), pa.large_binary())
    offsets = np.frombuffer(texts.buffers()[1], np.int64 if is_wide else np.int32)[texts.offset :]
    used = column.indices.drop_null().to_numpy().astype(np.int64)
    return int((offsets[used + 1] - offsets[used]).sum())


def _holds_text(column: pa.Array) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _with_fields(route: Route, kind: pa.DataType) -> Iterator[tuple[Route, pa.DataType]]:
    yield route, kind
    if pa.types.is_struct(kind):
        for inner in kind:
            yield from _with_fields((*route, inner.name), inner.type)


def _features(schema: pa.Schema) -> Any:
    """Return what Hugging Face's `datasets` says of the columns, if it wrote the file."""
    try:
        return json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError):
        return {}


def _class_names(feature: Any, route: Route) -> tuple[str, ...]:
    """Return the names of a column that is a `ClassLabel`, or a list of them."""
    match feature:
        case dict() if route:
            return _class_names(feature.get(route[0]), route[1:])
        case {"_type": "ClassLabel", "names": [*names]}:
            return tuple(map(str, names))
        case {"_type": str(), "feature": item} | [item]:
            return _class_names(item, route)
    return ()
