"""A batch of activations without its padding, in one [frames, channels] matrix.

A layer is one channels-last call over all of it. Reading a padded position gives the tail's frame,
so gradients flow through that as they would through its copies.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models.layout import Layout

# The frames are cut into lines of this many. One very long line would make a convolution's weight
# gradient twice as slow, and would give every batch a shape of its own to compile kernels for.
LINE = 64

Window = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Packed:
    frames: Tensor  # [frames, channels], or [frames] of ids
    layout: Layout
    step: float | None = None  # what 1 stands for, in frames that are rounded to bytes

    def with_rows(self, x: Tensor) -> Self:  # [rows, channels, length]
        """Every position is live, so the tail is never read and may point anywhere."""
        rows, _, length = x.shape
        live = torch.full_like(self.layout.live[1:], length)
        layout = Layout.of(length, 0, live, None if self.layout.room is None else rows * length)
        return type(self)(x.transpose(1, 2).flatten(0, 1), replace(layout, tail=1))

    def padded(self, positions: Tensor, empty: bool = False) -> Tensor:
        """[rows, channels, positions]: of every text, or of the empty one alone."""
        rows = self.layout.count(1) if empty else self.layout.count(1 + self.layout.rows, start=1)
        frames = self.layout.locate(rows[:, None], positions)
        return self.real(self.take(frames.flatten())).unflatten(0, frames.shape).transpose(1, 2)

    def take(self, frames: Tensor) -> Tensor:
        source = self.frames
        if source.requires_grad:  # the tail's gradient has too many terms to sum in 16 bits
            source = source.to(torch.promote_types(source.dtype, torch.float32))
        return source.index_select(0, frames.long()).to(self.frames.dtype)  # int32 is slower

    def map(self, pointwise: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, frames=pointwise(self.frames))

    def real(self, values: Tensor) -> Tensor:
        """The numbers that some of these frames' values stand for."""
        return values if self.step is None else values * self.step

    def slide(
        self, window: Window, kernel: int, stride: int, padding: int = 0, zeros: bool = False
    ) -> Self:
        """Run `window` over every row, padded with its edge frames or with zeros.

        It gets [lines, frames, channels], with as much overlap between lines as it needs.
        """
        gap = (kernel - 1) // stride
        out = self.layout.after(kernel, stride, padding, gap)
        lines = -(-out.frames(gap) // LINE)
        rows, positions = out.places(lines * LINE * stride + kernel, stride)
        positions = positions - padding

        def cut(each: Tensor) -> Tensor:
            return each.unfold(0, (LINE - 1) * stride + kernel, LINE * stride)[:lines].flatten()

        x = self.take(cut(self.layout.locate(rows, positions)))
        if zeros and padding:
            outside = cut((positions < 0) | (positions >= self.layout.length))
            if out.room is None:
                x.index_fill_(0, outside.nonzero()[:, 0], 0)
            else:  # a pass over all the frames, but one of known size
                x = x.masked_fill(outside[:, None], 0)
        return replace(self, frames=window(x.unflatten(0, (lines, -1))).flatten(0, 1), layout=out)

    def conv(self, layer: nn.Conv1d, on_images: Window) -> Self:
        """`on_images` does the layer's arithmetic, without padding, as a 2-D convolution."""
        geometry = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
        return self.slide(lambda x: _lines(on_images(_images(x))), *geometry, zeros=True)

    def max_pool(self, kernel: int, stride: int, padding: int = 0) -> Self:
        return self.slide(lambda x: pooled(x, kernel, stride), kernel, stride, padding)

    def add(self, other: Self) -> Self:
        """The sum with a batch that has no more live frames, such as a shortcut."""
        theirs = other.take(other.layout.locate(*self.layout.places(len(self.frames))))
        return type(self)(self.real(self.frames) + other.real(theirs), self.layout)


def pooled(lines: Tensor, kernel: int, stride: int) -> Tensor:
    if lines.requires_grad:  # `maximum` would share a tie's gradient; this gives it to the first
        return _lines(F.max_pool2d(_images(lines), (1, kernel), (1, stride)))
    first, second, *rest = lines.unfold(1, kernel, stride).unbind(-1)
    return reduce(Tensor.clamp_min_, rest, torch.maximum(first, second))


def _images(lines: Tensor) -> Tensor:
    """View lines as channels-last images one pixel high: the 1-D kernels lack that layout."""
    return lines[:, None].permute(0, 3, 1, 2)


def _lines(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).flatten(1, 2)
