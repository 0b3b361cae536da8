"""The one schema that every format becomes: clean text, a label, and why a record is rejected."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.corpus import amazon, labels, rejects
from textray.corpus.formats.documents import Documents
from textray.corpus.sources import Source
from textray.errors import TextrayError
from textray.text.normalise import FIELDS, lengths, missing_text, normalise

RECORDS = pa.schema(
    {
        "source": pa.string(),
        "row": pa.int64(),
        "fields": FIELDS,
        "label": pa.string(),
        "error": pa.string(),
        "star_title": pa.bool_(),  # it had one, which is blanked
    }
)

KEPT = "kept:"  # before a kept column's name, which may be one of those above


def columns_to_read(source: Source) -> list[str]:
    own_file = "source" if isinstance(source.table, Documents) else None
    names = (*source.text, source.label, *(name for name, _ in source.keep), own_file)
    return list(dict.fromkeys(filter(None, names)))


def standardise(source: Source, block: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
    names, rows = columns_to_read(source), len(block)
    *values, malformed = source.table.parse(block, names).columns
    columns = dict(zip(names, values, strict=True))
    try:
        fields, star_title = _fields(source, columns)
        label = _label(source, columns[source.label]) if source.label else pa.nulls(rows, "str")
        kept = [columns.get(name, pa.nulls(rows)).cast(field.type) for name, field in source.keep]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise TextrayError(f"{source.name} has a column that is not text: {error}") from error

    if isinstance(source.table, Documents):
        place = columns["source"], np.zeros(rows, np.int64)
    else:
        place = pa.repeat(source.name, rows), np.arange(first_row, first_row + rows)
    reason = pc.coalesce(malformed, missing_text(fields), *_unwanted(source, fields, label))
    return pa.RecordBatch.from_arrays(
        [*place, fields, label, reason, star_title, *kept],
        schema=pa.schema([*RECORDS, *(f.with_name(KEPT + f.name) for _, f in source.keep)]),
    )


def _fields(source: Source, columns: dict[str, pa.Array]) -> tuple[pa.Array, pa.BooleanArray]:
    star_title = pa.repeat(False, len(first := columns[source.text[0]]))
    if first.type == FIELDS:  # a prepared shard
        return first.cast(FIELDS), star_title
    texts = {name: _as_text(columns[name]) for name in source.text}
    for name in texts if source.amazon else ():
        texts[name], automatic = amazon.blank_star_titles(name, texts[name])
        star_title = pc.or_(star_title, automatic)
    return normalise(list(texts.values())), star_title


def _label(source: Source, column: pa.Array) -> pa.Array:
    def rename(written: str) -> str | None:
        label = labels.named(labels.tidy(written), source.class_names, source.name)
        return amazon.polarity(label, source.name) if label and source.task == "polarity" else label

    return labels.relabel(_as_text(column), rename)


def _unwanted(source: Source, fields: pa.LargeListArray, label: pa.Array) -> list[pa.Array]:
    """An `error` column for each rule, in order of precedence."""
    rules = {}
    if source.label:
        rules[rejects.NO_LABEL] = label.is_null()
    if source.task == "polarity":
        rules[rejects.NEUTRAL] = pc.equal(label, amazon.NEUTRAL)
    if source.min_length:
        rules[rejects.TOO_SHORT] = lengths(fields) < source.min_length
    if source.max_length:
        rules[rejects.TOO_LONG] = lengths(fields) > source.max_length
    return [pc.if_else(broken, why, pa.scalar(None, "str")) for why, broken in rules.items()]


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.string())
