"""Any input as fixed, numbered chunks of records, the same on every run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.corpus import labels
from textray.corpus.files import Batch
from textray.corpus.sources import Source, as_text
from textray.errors import TextrayError
from textray.text.normalise import FIELDS, missing_text, normalise

# Chunks start small, so that a short file reaches every worker, and double up to a size
# at which 34 million rows make about a thousand Parquet parts.
FIRST_ROWS, MOST_ROWS, DOUBLE_EVERY = 1024, 32_768, 8
MOST_BYTES = 32 * 2**20

RECORDS = pa.schema(
    {
        "source": pa.string(),
        "row": pa.int64(),
        "fields": FIELDS,
        "label": pa.string(),
        "error": pa.string(),
    }
)

KEPT = "kept:"  # before a kept column's name, which may be one of those above

# Amazon makes these titles up from the rating, so they give the label away.
STAR_TITLE = r"^(One Star|(Two|Three|Four|Five) Stars)$"


@dataclass(frozen=True)
class Chunk:
    file: int
    number: int
    records: pa.RecordBatch  # RECORDS, then the source's kept columns

    @property
    def name(self) -> str:
        return f"{self.file:05}-{self.number:06}"

    @property
    def source(self) -> str:
        return self.records["source"][0].as_py()

    @property
    def usable(self) -> pa.RecordBatch:
        return self.records.filter(self.records["error"].is_null())

    @property
    def kept(self) -> dict[str, pa.Array]:
        extra = range(len(RECORDS), self.records.num_columns)
        return {self.records.field(i).name.removeprefix(KEPT): self.records[i] for i in extra}

    def counts(self, column: str) -> Counter[str]:
        """How often each value occurs: of `error` in all records, of others in the usable ones."""
        values = (self.records if column == "error" else self.usable)[column].drop_null()
        return Counter({c["values"]: c["counts"] for c in values.value_counts().to_pylist()})


def read(source: Source, file: int = 0) -> Iterator[Chunk]:
    pending: list[pa.RecordBatch] = []
    number = rows = size = 0
    for records in _records(source):
        pending.append(records)
        rows, size = rows + len(records), size + records.nbytes
        if rows >= min(FIRST_ROWS << (number // DOUBLE_EVERY), MOST_ROWS) or size >= MOST_BYTES:
            yield Chunk(file, number, pa.concat_batches(pending))
            pending, number, rows, size = [], number + 1, 0, 0
    if pending:
        yield Chunk(file, number, pa.concat_batches(pending))


def _records(source: Source) -> Iterator[pa.RecordBatch]:
    names = list(filter(None, (*source.text, source.label, *(name for name, _ in source.keep))))
    row = 0
    for batch in source.table.batches(names):
        try:
            records = _standardise(source, names, batch, row)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise TextrayError(f"{source.name} has a column that is not text: {error}") from error
        yield records
        row += len(batch.errors)


def _standardise(source: Source, names: Sequence[str], batch: Batch, row: int) -> pa.RecordBatch:
    rows = len(batch.errors)
    columns = dict(zip(names, batch.columns, strict=True))
    fields = _fields(source, [columns[name] for name in source.text])
    error = pc.coalesce(batch.errors, missing_text(fields))

    label = pa.nulls(rows, pa.string())
    if source.label:
        label = labels.relabel(
            as_text(columns[source.label]),
            lambda written: labels.named(labels.tidy(written), source.class_names, source.name),
        )
        error = pc.coalesce(error, pc.if_else(label.is_null(), "no label", pa.nulls(rows, "str")))

    kept = [columns.get(name, pa.nulls(rows)).cast(field.type) for name, field in source.keep]
    return pa.RecordBatch.from_arrays(
        [pa.repeat(source.name, rows), np.arange(row, row + rows), fields, label, error, *kept],
        schema=pa.schema([*RECORDS, *(f.with_name(KEPT + f.name) for _, f in source.keep)]),
    )


def _fields(source: Source, columns: Sequence[pa.Array]) -> pa.LargeListArray:
    if columns[0].type == FIELDS:  # a prepared shard
        return columns[0].cast(FIELDS)
    texts = [as_text(column) for column in columns]
    if "asin" in source.table.names:
        texts = [pc.replace_substring_regex(text, STAR_TITLE, "") for text in texts]
    return normalise(texts)
