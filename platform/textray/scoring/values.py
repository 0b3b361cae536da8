"""Giving a kept column another type, without changing any of its values."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)


def unpacked(type_: pa.DataType) -> pa.DataType:
    """Return the type of a dictionary's values, or any other type as it is."""
    return type_.value_type if pa.types.is_dictionary(type_) else type_


@cache
def storable(type_: pa.DataType) -> pa.DataType:
    """Return the type that a column has once it is read back from Parquet, or else text."""
    sink = pa.BufferOutputStream()
    try:
        pq.ParquetWriter(sink, pa.schema({"column": unpacked(type_)})).close()
    except CAST_ERRORS:
        return pa.string()
    return pq.read_schema(pa.BufferReader(sink.getvalue())).types[0]


def kind(type_: pa.DataType) -> str:
    """Name the kind of a type's values. Types of one kind differ only in range or precision."""
    type_ = unpacked(type_)
    if pa.types.is_timestamp(type_):
        return "instant" if type_.tz else "timestamp with no zone"
    kinds = {
        "text": [pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view],
        "bytes": [
            pa.types.is_binary,
            pa.types.is_large_binary,
            pa.types.is_binary_view,
            pa.types.is_fixed_size_binary,
        ],
        "integer": [pa.types.is_integer],
        "float": [pa.types.is_floating],
        "decimal": [pa.types.is_decimal],
        "date": [pa.types.is_date],
        "time": [pa.types.is_time],
        "duration": [pa.types.is_duration],
        "nested": [pa.types.is_nested],
    }
    for name, tests in kinds.items():
        if any(test(type_) for test in tests):
            return name
    return str(type_)


def widened(types: Iterable[pa.DataType]) -> pa.DataType | None:
    """Return the type that Arrow promotes these to, if any. Some values may still not fit it."""
    types = list(map(unpacked, types))
    if all(kind(each) == "instant" for each in types) and len({each.tz for each in types}) > 1:
        types = [pa.timestamp(each.unit, "UTC") for each in types]
    schemas = [pa.schema({"column": each}) for each in types]
    try:
        return storable(pa.unify_schemas(schemas, promote_options="permissive").types[0])
    except CAST_ERRORS:
        return None


def convert(column: pa.Array, type_: pa.DataType) -> pa.Array:
    """Return a column with this type. `fits` tells beforehand whether that keeps its values."""
    if column.null_count == len(column):
        return pa.nulls(len(column), type_)
    if kind(type_) in ("text", "bytes") and kind(column.type) not in ("text", "bytes"):
        column = _as_text(column)
    return column.cast(type_)


def fits(column: pa.Array, type_: pa.DataType) -> bool:
    """Whether `convert` keeps every value of a column."""
    try:
        converted = convert(column, type_)
    except CAST_ERRORS:
        return False
    if kind(type_) in ("text", "bytes"):
        return True
    try:
        back = convert(converted, column.type)
    except CAST_ERRORS:  # there is no cast back to the type of empty lists, for one
        return bool(converted.to_pylist() == column.to_pylist())
    if pa.types.is_floating(column.type):
        return np.array_equal(back, column, equal_nan=True)
    return bool(back.equals(column))


def _as_text(column: pa.Array) -> pa.Array:
    """Write values out in full. Arrow's own text for the float 12345678901 has an exponent."""
    if kind(column.type) in (
        "integer",
        "date",
        "time",
        "instant",
        "timestamp with no zone",
        "bool",
    ):
        return column.cast(pa.string())
    if kind(column.type) == "float":
        shortest = column.cast(pa.string()).to_pylist()
        texts = [
            str(int(value)) if value and value.is_integer() else text
            for value, text in zip(column.to_pylist(), shortest, strict=True)
        ]
        return pa.array(texts, pa.string())

    def spell(value: Any) -> str:
        if pa.types.is_nested(column.type):
            return json.dumps(value, ensure_ascii=False, default=str)
        return format(value, "f" if pa.types.is_decimal(column.type) else "")

    return pa.array([None if v is None else spell(v) for v in column.to_pylist()], pa.string())
