"""The input columns that scores carry along, and the one type that each has in all the parts.

Values are read only where the inputs disagree on a type.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from textray.corpus.columns import ColumnNames, name_key
from textray.corpus.sources import Source
from textray.errors import TextrayError
from textray.scoring import parts, values
from textray.scoring.manifest import Conflict
from textray.scoring.parts import KeptColumn
from textray.storage import paths
from textray.storage.paths import AnyPath

NUMBERS = {"integer", "float", "decimal"}


@dataclass(frozen=True)
class FileColumn:
    """A kept column as one input has it, or as the parts have it so far."""

    file: str
    type: pa.DataType
    read: Callable[[], Iterator[pa.Array]]

    def has_values(self) -> bool:
        """Whether any of its values is not null."""
        return any(block.null_count < len(block) for block in self.read())

    def fits(self, type_: pa.DataType) -> bool:
        """Whether all its values would be the same in another type."""
        has_text = values.kind(type_) == "text" and values.kind(self.type) != "bytes"
        if has_text or type_ == self.type:
            return True
        return all(values.fits(block, type_) for block in self.read())


def choose_columns(
    sources: Sequence[Source],
    names: Sequence[str],
    stored: Sequence[KeptColumn],
    part_files: Sequence[AnyPath],
    with_partitions: bool,
) -> tuple[list[Source], list[KeptColumn]]:
    """Return the sources with their kept columns, and those columns as the parts are to have them.

    They are the `stored` ones, which `part_files` have, and `id`, `names` and the partitions' keys.
    """
    wanted = [each.column for each in stored]
    if "id" not in map(str.casefold, names):
        wanted.append("id")
    wanted += names
    if with_partitions:
        wanted += [key for source in sources for key in source.table.partition]

    earlier = {each.column: each for each in stored}
    columns: list[KeptColumn] = []
    own_names: list[list[str | None]] = []  # for each of those columns, its name in each source
    for name in dict.fromkeys(wanted):
        own = [_find(source, name, is_required=name in names) for source in sources]
        if name not in earlier and (own in own_names or not any(own)):
            continue
        inputs = [_of_source(source, n) for source, n in zip(sources, own, strict=True) if n]
        if old := earlier.get(name):
            scored = FileColumn("", old.type, partial(parts.read_column, part_files, old))
            columns.append(replace(old, type=_type_beside(scored, inputs, name)))
        else:
            first = next(filter(None, own))
            columns.append(KeptColumn(first, _free_name(first, columns), _common_type(inputs)))
        own_names.append(own)

    def carrying(number: int, source: Source) -> Source:
        keep = [
            (own, pa.field(column.name, values.unpacked(source.table.type(own))))
            for column, in_sources in zip(columns, own_names, strict=True)
            if (own := in_sources[number])
        ]
        return replace(source, keep=(*source.keep, *keep))

    return [carrying(number, source) for number, source in enumerate(sources)], columns


def columns_in_old_part(schema: pa.Schema, names: Sequence[str]) -> list[KeptColumn]:
    """Tell the kept columns from a part's schema, for a manifest that does not list them."""
    keys = {"id", *map(name_key, names)}
    columns = []
    for field in list(schema)[len(parts.OWN_COLUMNS) :]:
        column = field.name
        while name_key(column) not in keys and column.startswith("input_"):
            column = column.removeprefix("input_")
        columns.append(KeptColumn(column, field.name, field.type))
    return columns


def _find(source: Source, name: str, is_required: bool) -> str | None:
    columns = ColumnNames(source.name, source.table.columns)
    found = columns.find(name)
    with suppress(TextrayError):  # a damaged file fails when it is scored, and alone
        found = found or source.table.find_late(name)
    return columns.named(name, "--keep") if is_required and not found else found


def _free_name(name: str, others: Sequence[KeptColumn]) -> str:
    taken = {*parts.OWN_COLUMNS, *(each.name.casefold() for each in others)}
    while name.casefold() in taken:  # SQL engines ignore a name's case
        name = f"input_{name}"
    return name


def _of_source(source: Source, name: str) -> FileColumn:
    table = source.table

    def read() -> Iterator[pa.Array]:
        if name in table.partition and name not in table.names:
            yield pa.array([table.partition[name]], pa.string())
            return
        with suppress(TextrayError):  # a damaged file fails when it is scored, and alone
            for block in filter(len, table.blocks([name])):
                yield table.parse(block, [name]).column(0)

    return FileColumn(source.name, values.storable(table.type(name)), read)


def _common_type(inputs: Sequence[FileColumn]) -> pa.DataType:
    """Return the type of a new column: one of the inputs' own kind if that holds all, or text."""
    types = _types_with_values(inputs)
    if len(types) == 1:
        return types[0]
    type_ = _first_that_fits([*_of_same_kind(types), pa.string()], inputs)
    return pa.binary() if type_ is None else type_


def _type_beside(scored: FileColumn, inputs: Sequence[FileColumn], name: str) -> pa.DataType:
    """Return the type of a column that the parts have already.

    It may widen. But programs read those values, so once there are any, it keeps its kind.
    """
    if all(each.type == scored.type for each in inputs):
        return scored.type
    if not scored.has_values():
        return _common_type(inputs)
    columns = [scored, *inputs]
    types = _types_with_values(columns)
    kinds = set(map(values.kind, types))
    candidates = _of_same_kind(types)
    is_plain = len(kinds) == 1 and kinds != {"nested"}
    if is_plain or kinds <= NUMBERS or values.kind(scored.type) in ("text", "bytes"):
        candidates.insert(0, scored.type)
    type_ = _first_that_fits(candidates, columns)
    if type_ is not None:
        return type_
    others = [each for each in inputs if each.type != scored.type and each.type in types]
    misfit = next((each for each in others if not each.fits(scored.type)), others[0])
    raise Conflict(
        f"{misfit.file} has {name!r} as {misfit.type}, but its scores have it as {scored.type}"
    )


def _types_with_values(columns: Sequence[FileColumn]) -> list[pa.DataType]:
    """List the columns' types. That of a column of nulls is an accident, and does not count."""
    types = list(dict.fromkeys(each.type for each in columns))
    if len(types) == 1:
        return types
    filled = [t for t in types if any(each.has_values() for each in columns if each.type == t)]
    return filled or types[:1]


def _of_same_kind(types: Sequence[pa.DataType]) -> list[pa.DataType]:
    """List the types to try for values of one kind, the widest first."""
    if len(set(map(values.kind, types))) > 1:
        return []
    own = [each for each in types if not pa.types.is_nested(each)]
    widest = values.widened(types)
    return own if widest is None else [widest, *own]


def _first_that_fits(
    candidates: Sequence[pa.DataType], columns: Sequence[FileColumn]
) -> pa.DataType | None:
    with ThreadPoolExecutor(paths.REQUESTS) as executor:
        for type_ in dict.fromkeys(candidates):
            if all(executor.map(partial(FileColumn.fits, type_=type_), columns)):
                return type_
    return None
