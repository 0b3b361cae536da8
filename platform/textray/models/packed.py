"""A batch of activations without its padding.

Past a text and its receptive field, a layer's output is what it would be for an empty text: one
constant frame, then a few that feel the right edge. So a batch needs only each row's *live*
frames and one copy of that *tail*. They lie end to end in one [frames, channels] matrix, and a
layer is one channels-last call over all of it:

    padded    a a a a . . . . . . e        packed    a a a a b b . e
              b b . . . . . . . . e

Reading a padded position gives the tail's frame, so gradients flow through it as they would
through its copies. Positions are worked out in NumPy, and the device is never asked for one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.text.ragged import PADDING, Ragged, offsets_of, ranges

# The frames are cut into lines of this many. One very long line would make a convolution's weight
# gradient twice as slow, and would give every batch a shape of its own to compile kernels for.
LINE = 64


@dataclass(frozen=True)
class Layout:
    """Where each frame is. The arrays have an entry for each row, and a last one for the tail."""

    length: int  # positions in a padded row
    starts: np.ndarray
    counts: np.ndarray

    @property
    def live(self) -> np.ndarray:
        return self.counts[:-1]

    @property
    def tail(self) -> int:
        return int(self.counts[-1])

    @property
    def origins(self) -> np.ndarray:
        """The position of each entry's first frame."""
        return np.append(np.zeros_like(self.live), self.length - self.tail)

    def locate(self, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The frame that holds each position of each row. The last row is the empty text."""
        positions = positions.clip(0, self.length - 1)
        in_tail = self.starts[-1] + np.maximum(positions - (self.length - self.tail), 0)
        is_live = positions < np.append(self.live, 0)[rows]
        return np.where(is_live, self.starts[rows] + positions, in_tail)

    def locate_all(self, positions: np.ndarray) -> np.ndarray:  # -> [rows, positions]
        return self.locate(np.arange(len(self.live))[:, None], positions)

    def after(self, kernel: int, stride: int, padding: int) -> Self:
        """The layout of a sliding window's output. Between rows lie frames that nothing reads."""
        length = (self.length + 2 * padding - kernel) // stride + 1
        live = -(-(self.live + padding) // stride)
        last_constant = (self.length - self.tail + padding - kernel + 1) // stride
        counts = np.append(live, max(length - last_constant, 1)).clip(max=length)
        return type(self)(length, offsets_of(counts + (kernel - 1) // stride)[:-1], counts)


@dataclass(frozen=True)
class Packed:
    frames: Tensor  # [frames, channels], or [frames] of ids
    layout: Layout

    @classmethod
    def from_ids(cls, ids: Ragged, length: int, device: torch.device) -> Self:
        values = torch.from_numpy(np.append(ids.values, np.int32(PADDING)))
        return cls(values.to(device), Layout(length, ids.offsets, np.append(ids.lengths, 1)))

    @classmethod
    def from_padded(cls, x: Tensor) -> Self:  # [rows, channels, length]
        """Every position is live, so the tail is never read and may point anywhere."""
        rows, _, length = x.shape
        layout = Layout(
            length, np.append(np.arange(rows) * length, 0), np.append([length] * rows, 1)
        )
        return cls(x.transpose(1, 2).flatten(0, 1), layout)

    def padded(self, positions: np.ndarray | None = None) -> Tensor:  # [rows, channels, positions]
        if positions is None:
            positions = np.arange(self.layout.length)
        frames = self.layout.locate_all(positions)
        return self.take(frames).unflatten(0, frames.shape).transpose(1, 2)

    def take(self, frames: np.ndarray) -> Tensor:
        index = torch.from_numpy(frames.ravel()).to(self.frames.device, non_blocking=True)
        return self.frames.index_select(0, index)

    def map(self, pointwise: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, frames=pointwise(self.frames))

    def slide(
        self,
        window: Callable[[Tensor], Tensor],
        kernel: int,
        stride: int,
        padding: int,
        fill: float,
    ) -> Self:
        """Run `window` over every row as if padded with `fill`.

        It gets [lines, frames, channels], with as much overlap between lines as it needs.
        """
        out = self.layout.after(kernel, stride, padding)
        lines = -(-(out.starts[-1] + out.tail) // LINE)
        spans = np.diff(out.starts * stride, append=(lines * LINE - 1) * stride + kernel)
        line = np.arange((LINE - 1) * stride + kernel)
        cut = np.arange(lines)[:, None] * LINE * stride + line
        rows = np.repeat(np.arange(len(spans)), spans)[cut]
        positions = ranges(out.origins * stride - padding, spans)[cut]

        x = self.take(self.layout.locate(rows, positions))
        if padding:
            outside = np.flatnonzero((positions < 0) | (positions >= self.layout.length))
            x.index_fill_(0, torch.from_numpy(outside).to(x.device, non_blocking=True), fill)
        return type(self)(window(x.unflatten(0, cut.shape)).flatten(0, 1), out)

    def conv(self, layer: nn.Conv1d) -> Self:
        def window(x: Tensor) -> Tensor:
            weight = layer.weight[:, :, None]
            return _lines(F.conv2d(_images(x), weight, layer.bias, (1, layer.stride[0])))

        return self.slide(window, layer.kernel_size[0], layer.stride[0], int(layer.padding[0]), 0)

    def max_pool(self, kernel: int, stride: int, padding: int = 0) -> Self:
        def window(x: Tensor) -> Tensor:
            if x.requires_grad:  # `amax` would share a tie's gradient; this gives it to the first
                return _lines(F.max_pool2d(_images(x), (1, kernel), (1, stride)))
            return x.unfold(1, kernel, stride).amax(-1)

        return self.slide(window, kernel, stride, padding, -torch.inf)

    def add(self, other: Self) -> Self:
        """The sum with a batch that has no more live frames, such as a shortcut."""
        spans = np.diff(self.layout.starts, append=len(self.frames))
        rows = np.repeat(np.arange(len(spans)), spans)
        theirs = other.layout.locate(rows, ranges(self.layout.origins, spans))
        return self.map(other.take(theirs).add)


def _images(lines: Tensor) -> Tensor:
    """View lines as channels-last images one pixel high: the 1-D kernels lack that layout."""
    return lines[:, None].permute(0, 3, 1, 2)


def _lines(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).flatten(1, 2)
