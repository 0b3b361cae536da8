"""Rows of different lengths in one flat array, as Arrow stores them, and such rows with labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

PADDING = 0
LONG_ROW = 128  # values; past this, copying row by row is quicker than indexing each value


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Return where each row of these lengths starts, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: np.ndarray, lengths: np.ndarray, step: int = 1) -> np.ndarray:
    """Return every `start, start + step, ...` of the given length, laid end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - step * offsets[:-1], lengths) + step * np.arange(offsets[-1])


def mask_of_runs(starts: np.ndarray, lengths: np.ndarray, total: int) -> np.ndarray:
    """Return a mask of length `total`, true in the given runs. It is far quicker than `ranges`."""
    bounds = np.empty(2 * len(starts) + 2, np.int64)
    bounds[0] = 0
    bounds[1:-1:2] = starts
    bounds[2:-1:2] = starts + lengths
    bounds[-1] = total
    is_run = np.arange(len(bounds) - 1) % 2 == 1
    return np.repeat(is_run, np.diff(bounds))


@dataclass(frozen=True)
class Ragged:
    """Rows with no padding stored. Row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_arrow(cls, rows: pa.LargeListArray) -> Self:
        """View an Arrow list array as rows."""
        return cls(rows.values.to_numpy(), rows.offsets.to_numpy())

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the rows of several into one."""
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), offsets_of(lengths))

    def to_arrow(self) -> pa.LargeListArray:
        """Return the rows as an Arrow list array."""
        return pa.LargeListArray.from_arrays(self.offsets, self.values)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        """The length of each row."""
        return np.diff(self.offsets)

    @property
    def rows(self) -> np.ndarray:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def take(self, rows: np.ndarray) -> Self:
        """Copy the rows with these indices, in that order."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = offsets_of(lengths)
        if offsets[-1] <= LONG_ROW * len(rows):
            return type(self)(self.values[ranges(starts, lengths)], offsets)
        bounds = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        return type(self)(np.concatenate([self.values[a:b] for a, b in bounds]), offsets)

    def slice(self, start: int, end: int) -> Self:
        """Return the rows from `start` up to `end`, without a copy of their values."""
        offsets = self.offsets[start : end + 1]
        return type(self)(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def cut(self, length: int) -> Self:
        """Keep at most the first `length` values of each row."""
        if self.lengths.max(initial=0) <= length:
            return self
        lengths = np.minimum(self.lengths, length)
        kept = mask_of_runs(self.offsets[:-1], lengths, len(self.values))
        return type(self)(self.values[kept], offsets_of(lengths))

    def flipped(self) -> Self:
        """View the rows from last to first, each read from its end."""
        return type(self)(self.values[::-1], len(self.values) - self.offsets[::-1])

    def without(self, value: int) -> Self:
        """Remove a value from every row."""
        kept = self.values != value
        return type(self)(self.values[kept], offsets_of(kept)[self.offsets])

    def joined(self, groups: np.ndarray, end: int) -> Self:
        """Join each group of rows into one, with `end` after each. `groups` has their offsets."""
        values = np.insert(self.values, self.offsets[1:], end)
        return type(self)(values, self.offsets[groups] + groups)

    def split(self, end: int, longest: int) -> tuple[Self, np.ndarray]:
        """Undo `joined`: return the rows and their groups. One past `longest` is cut in several."""
        kept = self.values != end
        opens = np.append(True, ~kept)
        opens[self.offsets] = True
        position = np.arange(len(kept))
        first = np.maximum.accumulate(np.where(opens[:-1], position, 0))
        starts = np.flatnonzero(kept & ((position - first) % longest == 0))
        offsets = offsets_of(kept)[np.append(starts, len(kept))]
        return type(self)(self.values[kept], offsets), starts.searchsorted(self.offsets)

    def padded(self, length: int) -> np.ndarray:
        """Return the [rows, length] matrix that a plain `forward` takes."""
        matrix = np.full((len(self), length), PADDING, np.int64)
        filled = np.arange(length) < self.lengths[:, None]
        matrix[filled] = self.values
        return matrix


@dataclass(frozen=True)
class Examples:
    """Rows of ids, each with its class number."""

    ids: Ragged
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> Self:
        """Copy the examples with these indices, in that order."""
        return type(self)(self.ids.take(rows), self.labels[rows])

    def share(self, rank: int, workers: int) -> Self:
        """Return one worker's share of the examples: see `dealt`."""
        return self.take(dealt(self.ids.lengths, rank, workers))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the examples of several into one."""
        ids = Ragged.concatenate([part.ids for part in parts])
        return cls(ids, np.concatenate([part.labels for part in parts]))


def dealt(lengths: np.ndarray, rank: int, workers: int) -> np.ndarray:
    """Return the indices of one worker's rows. They are shared out by length, so none waits."""
    return np.argsort(lengths, kind="stable")[rank::workers]
