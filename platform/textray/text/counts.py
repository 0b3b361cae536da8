"""Counting terms in bounded memory."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

CAPACITY = 2**21  # terms
COUNTS = pa.schema({"term": pa.large_string(), "count": pa.int64()})


def of(terms: pa.LargeStringArray) -> pa.Table:
    return pa.table(terms.value_counts().flatten(), schema=COUNTS)


def total(parts: Iterable[pa.Table], capacity: int = CAPACITY) -> pa.Table:
    """Exact up to `capacity` distinct terms. Past that the rarest are dropped along the way."""
    pending = [COUNTS.empty_table()]
    for part in parts:
        pending.append(part)
        if sum(map(len, pending)) > 2 * capacity:
            pending = [_merged(pending, capacity)]
    return _merged(pending, capacity)


def commonest(counts: pa.Table, most: int, min_count: int = 1) -> pa.Table:
    frequent = counts.filter(pc.field("count") >= min_count)
    return frequent.sort_by([("count", "descending"), ("term", "ascending")])[:most]


def _merged(parts: list[pa.Table], capacity: int) -> pa.Table:
    sums = pa.concat_tables(parts).group_by("term", use_threads=False).aggregate([("count", "sum")])
    counts = sums.rename_columns(COUNTS.names)
    if len(counts) <= capacity:
        return counts
    return counts.take(pc.sort_indices(counts, [("count", "descending")])[:capacity])
