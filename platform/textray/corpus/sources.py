"""The plan for reading: each input file with its format and the columns to take from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from textray.corpus import files
from textray.corpus.columns import BODIES, TITLES, Columns, fold
from textray.corpus.delimited import Delimited
from textray.corpus.files import File
from textray.corpus.jsonlines import JsonLines
from textray.corpus.parquet import Parquet
from textray.errors import TextrayError, require
from textray.settings import Reading

Table = Delimited | JsonLines | Parquet


@dataclass(frozen=True)
class Origin:
    """How a corpus was read. A model keeps it, so that later files are read the same way."""

    text_columns: tuple[str, ...] = ()  # none if the file had no header
    label_column: str | None = None
    class_names: tuple[str, ...] = ()  # from classes.txt

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        text, names = tuple(content["text_columns"]), tuple(content["class_names"])
        return cls(text, content["label_column"], names)


@dataclass(frozen=True)
class Source:
    table: Table
    text: tuple[str, ...]
    label: str | None = None
    class_names: tuple[str, ...] = ()
    keep: tuple[tuple[str, pa.Field], ...] = ()  # its column, and that column in the output

    @property
    def name(self) -> str:
        return self.table.file.name

    @property
    def origin(self) -> Origin:
        if _is_zhang(self.table):
            return Origin(class_names=self.class_names)
        return Origin(self.text, self.label)


def plan(
    data: Sequence[str],
    reading: Reading,
    like: Origin | None = None,
    labelled: bool = True,
    outside: Path | None = None,
) -> list[Source]:
    """Look at the start of every file, so that a wrong column is known before any work."""
    like = like or Origin()
    text_names = {fold(name) for name in (*reading.text, *like.text_columns, *BODIES, *TITLES)}
    tables = [_probe(file, text_names) for file in files.find(data, reading.encoding, outside)]
    sources = [_choose(table, reading, like, labelled) for table in tables if table.names]
    require(sources, f"No usable rows: {tables[0].file.name} is empty.")
    return sources


def keeping(sources: Sequence[Source], names: Sequence[str]) -> list[Source]:
    """The sources with these columns and `id` carried along, each with one type in all."""
    columns = [_columns(source.table) for source in sources]
    found = {fold(name): [c.named(name, "--keep") for c in columns] for name in names}
    wanted = {own[0]: list(own) for own in found.values()}
    ids = [c.find("id") or "" for c in columns]
    if any(ids) and "id" not in found:
        wanted = {next(filter(None, ids)): ids, **wanted}

    fields = []
    for name, own in wanted.items():
        types = {_type(s.table, column) for s, column in zip(sources, own, strict=True) if column}
        fields.append(pa.field(name, types.pop() if len(types) == 1 else pa.string()))
    return [
        replace(s, keep=tuple((own[i], f) for own, f in zip(wanted.values(), fields, strict=True)))
        for i, s in enumerate(sources)
    ]


def as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.string())


def _probe(file: File, text_names: set[str]) -> Table:
    if file.format == "parquet":
        return Parquet.probe(file)
    return JsonLines.probe(file) if file.format == "jsonl" else Delimited.probe(file, text_names)


def _choose(table: Table, reading: Reading, like: Origin, labelled: bool) -> Source:
    columns, zhang = _columns(table), _is_zhang(table)
    label = None
    if reading.label:
        label = columns.named(reading.label, "--label")
    elif like.label_column:
        label = columns.find(like.label_column)

    if names := reading.text or (() if zhang else like.text_columns):
        text = tuple(columns.named(name, "--text") for name in names)
    else:
        text = table.names[1:] if zhang else columns.text(label)

    label = (label or columns.label(text)) if labelled else None
    require(label not in text, f"{label!r} cannot be both --text and --label.")
    for name in filter(None, (*text, label)):
        if pa.types.is_nested(kind := _type(table, name)):
            raise TextrayError(f"{table.file.name}: column {name!r} holds {kind}, not text.")
    class_names = _class_names(table.file) if zhang and labelled else ()
    return Source(table, text, label, class_names or like.class_names)


def _columns(table: Table) -> Columns:
    @cache
    def sample() -> dict[str, list[str]]:
        names = [name for name in table.names if not pa.types.is_nested(_type(table, name))]
        batch = next(table.batches(names), None)
        return {
            name: [str(value) for value in column.to_pylist() if value not in (None, "")]
            for name, column in zip(names, batch.columns if batch else [], strict=False)
        }

    return Columns(table.file.name, table.names, sample)


def _is_zhang(table: Table) -> bool:
    return isinstance(table, Delimited) and table.headerless


def _type(table: Table, column: str) -> pa.DataType:
    return table.schema.field(column).type if isinstance(table, Parquet) else pa.string()


def _class_names(beside: File) -> tuple[str, ...]:
    path = beside.path.with_name("classes.txt")
    lines = File(str(path), path, beside.encoding).lines() if path.exists() else ()
    return tuple(filter(None, map(str.strip, lines)))
