"""Laying a batch out once, on the host, as one strip with little padding in it.

Past a text and its receptive field, a layer's output is what it would be for an empty text: one
constant frame over and over, then a few frames that feel the right edge. A batch needs only one
copy of those. The strip is counted in *cells*, each of which is one frame of the last layer:

    padded    a a a . . . . . . e        strip    . * . e 0 a a a . 0 b b . 0
              b b . . . . . . . e                 '-opening-' '-row-' '-row'

A layer is a plain convolution over the whole strip. After it, each `.` is reset to the constant,
which the layer has just computed at `*`, and each `0` to zero. So every row has the neighbours that
it would have in the padded batch. For batch norm, a cell's weight says how many cells of that
batch it stands for.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from textray.text.ragged import PADDING, Ragged, mask_of_runs, offsets_of

# The kinds of cell. A row's LAST cell is its own up to the padded length, and zero from there.
OWN, CONSTANT, ZERO, LAST = range(4)
SOURCE_CELL, FIRST_EDGE_CELL = 1, 3  # `*` and `e` above


class Size(NamedTuple):
    """How many rows and cells a strip has room for."""

    rows: int
    cells: int

    def holds(self, other: Self) -> bool:
        """Whether a batch that needs `other` fits in a strip of this size."""
        return other.rows <= self.rows and other.cells <= self.cells


class Strip(NamedTuple):
    """A packed batch. Filler rows and cells, of weight 0, round it up to a `Size`."""

    ids: Tensor  # [cells * positions in a cell]
    kinds: Tensor  # [cells]
    weights: Tensor  # [cells]
    starts: Tensor  # [rows], each row's first cell; 0 for a filler row
    own: Tensor  # [rows], how many cells are each row's own


@dataclass(frozen=True)
class Layout:
    """The rules by which one network's batches are packed."""

    symbols: int
    length: int  # positions in a padded row
    cell: int  # positions in a cell
    own_cells: np.ndarray  # by a text's length: the cells that its characters reach
    row_cells: int  # in a padded row
    edge_cells: int = 0  # at the end of a padded row, that feel its right edge
    zero_cells: int = 0  # after each row: 1 if the convolutions pad with zeros
    closing_cells: int = 0  # at the strip's end, for convolutions that do not pad to use up

    @property
    def opening_cells(self) -> int:
        """The cells at a strip's start that all rows share: the constant and the right edge."""
        return FIRST_EDGE_CELL + self.edge_cells + self.zero_cells

    @property
    def spare_cells(self) -> int:
        """The cells that a strip needs beside those of its rows."""
        return self.opening_cells + self.closing_cells

    def spans(self, lengths: np.ndarray) -> np.ndarray:
        """Return the cells that texts of these lengths take up."""
        own, is_short = self._own(lengths)
        return own + is_short + self.zero_cells

    def needed(self, ids: Ragged) -> Size:
        """Return the smallest size of strip that holds these rows."""
        return Size(len(ids), self.spare_cells + int(self.spans(ids.lengths).sum()))

    def pack(self, ids: Ragged, size: Size) -> Strip:
        """Lay the rows out as a strip of the given size, on the host."""
        lengths = ids.lengths
        own, is_short = self._own(lengths)
        bounds = self.opening_cells + offsets_of(self.spans(lengths))
        starts = bounds[:-1]
        own_ends = starts + own

        values = np.full(size.cells * self.cell, PADDING, self._id_type)
        values[mask_of_runs(starts * self.cell, lengths, len(values))] = ids.values

        kinds = np.full(size.cells, OWN, np.uint8)
        kinds[[SOURCE_CELL - 1, SOURCE_CELL + 1]] = CONSTANT
        kinds[own_ends[is_short]] = CONSTANT
        if self.zero_cells:
            kinds[bounds - 1] = ZERO
            kinds[FIRST_EDGE_CELL + self.edge_cells - 1] = LAST
            kinds[own_ends[~is_short] - 1] = LAST

        weights = mask_of_runs(starts, own, size.cells).astype(np.int32)
        weights[SOURCE_CELL] = (self.row_cells - self.edge_cells - own[is_short]).sum()
        weights[FIRST_EDGE_CELL : FIRST_EDGE_CELL + self.edge_cells] = is_short.sum()

        arrays = values, kinds, weights, with_filler(starts, size), with_filler(own, size)
        return Strip(*map(torch.from_numpy, arrays))

    @property
    def _id_type(self) -> type[np.integer]:
        return np.uint8 if self.symbols <= 256 else np.int32

    def _own(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's own cells, and whether a constant one follows.

        If none does, the row keeps all the cells of a padded row.
        """
        reached = self.own_cells[lengths]
        is_short = reached < self.row_cells - self.edge_cells
        return np.where(is_short, reached, self.row_cells), is_short


def with_filler(by_row: np.ndarray, size: Size) -> np.ndarray:
    """Extend one value for each row to the rows of a strip, with 0 for the filler rows."""
    filled = np.zeros(size.rows, by_row.dtype)
    filled[: len(by_row)] = by_row
    return filled


def rounded_up(count: int, sizes: int) -> int:
    """Round up to one of so many `sizes` between each power of two and the next."""
    step = 1 << max(count.bit_length() - sizes.bit_length(), 0)
    return -(-count // step) * step
