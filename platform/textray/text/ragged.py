"""Rows of different lengths in one flat array, as Arrow stores them.

Labelled rows of ids.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

PADDING = 0
LONG_ROW = 128  # values; past this, copying row by row is quicker than indexing each value


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: np.ndarray, lengths: np.ndarray, step: int = 1) -> np.ndarray:
    """Every `start, start + step, ...` of the given length, laid end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - step * offsets[:-1], lengths) + step * np.arange(offsets[-1])


@dataclass(frozen=True)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`. No padding is stored."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_arrow(cls, rows: pa.LargeListArray) -> Self:
        return cls(rows.values.to_numpy(), rows.offsets.to_numpy())

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), offsets_of(lengths))

    def to_arrow(self) -> pa.LargeListArray:
        return pa.LargeListArray.from_arrays(self.offsets, self.values)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def rows(self) -> np.ndarray:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def take(self, rows: np.ndarray) -> Self:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = offsets_of(lengths)
        if offsets[-1] <= LONG_ROW * len(rows):
            return type(self)(self.values[ranges(starts, lengths)], offsets)
        bounds = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        return type(self)(np.concatenate([self.values[a:b] for a, b in bounds]), offsets)

    def slice(self, start: int, end: int) -> Self:
        """These rows, without a copy of their values."""
        offsets = self.offsets[start : end + 1]
        return type(self)(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def cut(self, length: int) -> Self:
        """The start of each row."""
        if self.lengths.max(initial=0) <= length:  # a copy needs 8 bytes and more for each id
            return self
        lengths = np.minimum(self.lengths, length)
        return type(self)(self.values[ranges(self.offsets[:-1], lengths)], offsets_of(lengths))

    def without(self, value: int) -> Self:
        kept = self.values != value
        return type(self)(self.values[kept], offsets_of(kept)[self.offsets])

    def joined(self, groups: np.ndarray, end: int) -> Self:
        """One row for each group of rows, with `end` after each of those."""
        values = np.insert(self.values, self.offsets[1:], end)
        return type(self)(values, self.offsets[groups] + groups)

    def split(self, end: int, longest: int) -> tuple[Self, np.ndarray]:
        """The rows that were `joined`, and their groups. One past `longest` is cut in several."""
        kept = self.values != end
        opens = np.append(True, ~kept)
        opens[self.offsets] = True
        place = np.arange(len(kept))
        first = np.maximum.accumulate(np.where(opens[:-1], place, 0))
        starts = np.flatnonzero(kept & ((place - first) % longest == 0))
        offsets = offsets_of(kept)[np.append(starts, len(kept))]
        return type(self)(self.values[kept], offsets), starts.searchsorted(self.offsets)

    def padded(self, length: int) -> np.ndarray:
        """The [rows, length] matrix that a plain `forward` takes."""
        matrix = np.full((len(self), length), PADDING, np.int64)
        filled = np.arange(length) < self.lengths[:, None]
        matrix[filled] = self.values
        return matrix


@dataclass(frozen=True)
class Examples:
    ids: Ragged
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.ids.take(rows), self.labels[rows])

    def share(self, rank: int, workers: int) -> Self:
        return self.take(dealt(self.ids.lengths, rank, workers))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        ids = Ragged.concatenate([part.ids for part in parts])
        return cls(ids, np.concatenate([part.labels for part in parts]))


def dealt(lengths: np.ndarray, rank: int, workers: int) -> np.ndarray:
    """A worker's rows. They are dealt by length, so that no worker waits for another."""
    return np.argsort(lengths, kind="stable")[rank::workers]
