"""The input columns that scores carry along."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from textray.corpus.columns import ColumnNames, name_key
from textray.corpus.sources import Source
from textray.errors import require


def with_kept_columns(
    sources: Sequence[Source], names: Sequence[str], existing: Sequence[pa.Field] | None = None
) -> list[Source]:
    """Return the sources with these columns and `id` carried along, each with one type in all.

    `existing` has the kept columns of the scores that the new ones are to join.
    """
    columns = [ColumnNames(source.name, source.table.columns) for source in sources]
    found = {name_key(name): [c.named(name, "--keep") for c in columns] for name in names}
    wanted = list(found.values())  # for each kept column, its name in each source
    ids = [c.find("id") or "" for c in columns]
    has_id = any(ids) if existing is None else len(existing) > len(found)
    if has_id and "id" not in found:
        wanted.insert(0, ids)

    fields = []
    for i, own in enumerate(wanted):
        types = {s.name: s.table.type(name) for s, name in zip(sources, own, strict=True) if name}
        if existing is None:
            kind = next(iter(types.values())) if len(set(types.values())) == 1 else pa.string()
            fields.append(pa.field(next(filter(None, own)), kind))
        else:
            _check_fit(types, existing[i])
            fields.append(existing[i])
    return [
        replace(source, keep=tuple((own[i], f) for own, f in zip(wanted, fields, strict=True)))
        for i, source in enumerate(sources)
    ]


def _check_fit(types: Mapping[str, pa.DataType], existing: pa.Field) -> None:
    for file, kind in types.items():
        try:
            schemas = [pa.schema([existing]), pa.schema([existing.with_type(kind)])]
            fits = pa.unify_schemas(schemas, promote_options="permissive") == schemas[0]
        except pa.ArrowTypeError:
            fits = False
        require(
            fits or (existing.type == pa.string() and not pa.types.is_nested(kind)),
            f"{file} has {existing.name!r} as {kind}, but the scores in --out have it as "
            f"{existing.type}. Convert the file, or name another --out.",
        )
