"""VDCNN without its padding: the same function, gradients and statistics as `VDCNN.forward`."""

from itertools import takewhile

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models.layers import kmax_positions
from textray.models.packed.frames import Frames, Kernels, max_pool
from textray.models.packed.network import PackedNetwork
from textray.models.packed.strip import Layout, Strip
from textray.models.vdcnn import VDCNN, Block, ConvNorm, K, KMaxHalf

CELL = 8  # positions in a frame of the last layer, after three halvings


class PackedVDCNN(PackedNetwork[VDCNN]):
    """VDCNN on a strip."""

    def __init__(self, plain: VDCNN, kernels: Kernels) -> None:
        super().__init__(plain, kernels)
        self.layout = _layout(plain)

    def logits(self, strip: Strip) -> Tensor:
        net = self.plain
        stride = 1
        x = Frames(self._embed(strip), self.level(strip, stride)).reset()
        x = self.kernels.conv(x, net.stem, relu=False).reset()
        for layer in net.body:
            if isinstance(layer, KMaxHalf):
                x = _halve_by_kmax(x, layer)
                continue
            if _strides(layer)[0] == 2:
                stride *= 2
                x = x.at(self.level(strip, stride))
            if isinstance(layer, Block):
                x = self._block(x, layer)
            else:  # the frames are never negative here, so zeros pad them as well as -inf would
                x = x.map(lambda values: max_pool(values, 2, self.fixed)).reset()

        first, _, second, _, last = net.head
        assert isinstance(first, nn.Linear) and isinstance(second, nn.Linear)
        y = self.kernels.dense(first, _kmax(x).flatten(1))
        return last(self.kernels.dense(second, y))

    def _embed(self, strip: Strip) -> Tensor:
        table = self.plain.table
        if not (self.takes_one_hot and torch.is_grad_enabled()):
            return F.embedding(strip.ids.int(), table)
        x = self.one_hot(strip, first=0)
        return x @ F.pad(table, (0, 0, 0, x.shape[1] - len(table)))

    def _block(self, x: Frames, block: Block) -> Frames:
        def run(x: Frames, layer: ConvNorm, relu: bool) -> Frames:
            return self.kernels.conv(x, layer.conv, layer.norm, relu)

        y = run(x, block.first, relu=True).reset()
        y = run(y, block.second, relu=block.shortcut is None)
        if block.shortcut is None:
            return y.reset()
        if isinstance(block.shortcut, ConvNorm):
            x = run(x, block.shortcut, relu=False)
        return Frames(F.relu(y.real() + x.real()), y.level).reset()


def _strides(layer: nn.Module) -> list[int]:
    """Return the strides of a layer's windows, each of which is 3 wide and padded by 1."""
    return [layer.first.conv.stride[0], 1] if isinstance(layer, Block) else [2]


def _layout(net: VDCNN) -> Layout:
    """Work out the layout, by following a text's end and the right edge through the layers."""
    packed = takewhile(lambda layer: not isinstance(layer, KMaxHalf), net.body)
    strides = [1, *(stride for layer in packed for stride in _strides(layer))]
    reached = np.arange(net.length + 1)  # by a text's length, the frames that it reaches
    first_at_edge = net.length
    positions_in_frame = 1
    for stride in strides:
        reached = reached // stride + 1
        first_at_edge = max(-(-(first_at_edge - 1) // stride), 0)
        positions_in_frame *= stride

    row_cells = -(-net.length // CELL)
    return Layout(
        symbols=len(net.table),
        length=net.length,
        cell=CELL,
        own_cells=-(-reached * positions_in_frame // CELL),
        row_cells=row_cells,
        edge_cells=row_cells - first_at_edge * positions_in_frame // CELL,
        zero_cells=1,
    )


def _halve_by_kmax(x: Frames, layer: KMaxHalf) -> Frames:
    """Halve each row by k-max. That moves frames about, so from here on each row keeps them all."""
    rows = x.padded(x.level.count(x.level.length))
    halved = layer(rows.transpose(1, 2)).transpose(1, 2)  # [rows, length, channels]
    level = x.level.of_whole_rows(halved.shape[1])
    return Frames(F.pad(halved, (0, 0, 1, 0)).flatten(0, 1), level)


def _kmax(x: Frames) -> Tensor:  # -> [rows, channels, K]
    """Apply the last k-max pooling.

    The earliest of equals wins, so of the constant frames only the first K can be chosen.
    """
    level = x.level
    early = level.count(min(level.longest + K, level.edge))
    positions = torch.cat([early, level.count(level.length, start=level.edge)])
    with torch.no_grad():
        candidates = x.padded(positions).transpose(1, 2)  # [rows, channels, positions]
        best = kmax_positions(candidates, K)
    if not x.values.requires_grad:
        return candidates.gather(-1, best)

    # Reading the chosen frames from the strip itself spares the gradient all the others.
    indices = level.frames_at(positions).gather(1, best.flatten(1)).view_as(best).transpose(1, 2)
    chosen = x.read(lambda values: values.gather(0, indices.flatten(0, 1)))
    return chosen.unflatten(0, (-1, K)).transpose(1, 2)
