"""What the two packed networks share: ragged ids in, a strip to the device, and logits out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from textray.models.base import CharacterNetwork
from textray.models.packed.frames import Kernels, Level
from textray.models.packed.strip import Layout, Size, Strip, rounded_up
from textray.text.ragged import Ragged

# The devices on which a shape may depend on the data. On all others, shapes are fixed.
FLEXIBLE_DEVICES = {"cpu"}
# A strip is rounded up to one of so many sizes between two powers of two, because each new shape
# costs oneDNN a millisecond a layer, and cuDNN far more.
FLEXIBLE_SIZES, FIXED_SIZES = 32, 4
# Up to so many symbols, a GPU multiplies by one-hot rows. The gradient of a look-up would have
# all the batch's positions queue up to add into the same few weights.
ONE_HOT_SYMBOLS = 512


class PackedNetwork[N: CharacterNetwork](nn.Module):
    """A network that computes the `plain` one's function on a strip, with the same weights."""

    layout: Layout

    def __init__(self, plain: N, kernels: Kernels) -> None:
        super().__init__()
        self.plain = plain
        self.kernels = kernels

    def logits(self, strip: Strip) -> Tensor:  # -> [rows with filler, classes]
        """Return the logits of a strip. This is the device's part of `forward`."""
        raise NotImplementedError

    def forward(self, ids: Ragged) -> Tensor:
        strip = self.layout.pack(ids, self.size_for(ids))
        return self.logits(Strip(*send(strip, self.plain.table.device)))[: len(ids)]

    def plain_logits(self, ids: Ragged) -> Tensor:
        """Return the logits by the padded network, which is the definition."""
        [padded] = send([torch.from_numpy(ids.padded(self.plain.length))], self.plain.table.device)
        return self.plain(padded)

    @contextmanager
    def without_dropout(self) -> Iterator[None]:
        """Turn dropout off for a while, here and in the plain network."""
        yield

    @property
    def fixed(self) -> bool:
        """Whether its device needs shapes that do not depend on the data."""
        return has_fixed_shapes(self.plain.table.device)

    def size_for(self, ids: Ragged) -> Size:
        """Return the size of strip for these rows, rounded up so that shapes repeat."""
        rows, cells = self.layout.needed(ids)
        if self.fixed:
            return Size(rounded_up(rows, FIXED_SIZES), rounded_up(cells, FIXED_SIZES))
        return Size(rows, rounded_up(cells, FLEXIBLE_SIZES))

    def level(self, strip: Strip, stride: int) -> Level:
        """Return the strip's level at which a frame stands for `stride` positions."""
        return Level.of(strip, self.layout, stride, self.fixed)

    @property
    def takes_one_hot(self) -> bool:
        """Whether to multiply by one-hot rows in place of looking ids up."""
        return self.fixed and self.layout.symbols <= ONE_HOT_SYMBOLS

    def one_hot(self, strip: Strip, first: int) -> Tensor:  # -> [positions, columns]
        """One-hot encode the symbols from `first` on, padded to a multiple of 8 columns."""
        columns = -(-(self.layout.symbols - first) // 8) * 8
        symbols = torch.arange(first, first + columns, device=strip.ids.device)
        return (strip.ids[:, None] == symbols).to(self.plain.table.dtype)


def has_fixed_shapes(device: torch.device) -> bool:
    """Whether this device needs shapes that do not depend on the data, as a GPU does."""
    return device.type not in FLEXIBLE_DEVICES


def pinned(tensors: Iterable[Tensor], device: torch.device) -> list[Tensor]:
    """Pin host tensors, so that a GPU can copy them while the host goes on.

    torch reuses the buffers.
    """
    if device.type != "cuda":
        return list(tensors)
    with torch.cuda.device(device):  # or another thread would open a context on the first card
        return [tensor.pin_memory() for tensor in tensors]


def send(tensors: Iterable[Tensor], device: torch.device) -> list[Tensor]:
    """Copy host tensors to a device, without waiting for it."""
    return [tensor.to(device, non_blocking=True) for tensor in pinned(tensors, device)]
