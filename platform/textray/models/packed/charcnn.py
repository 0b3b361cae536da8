"""Char-CNN without its padding: the same function and gradients as `CharCNN.forward`.

Its convolutions do not pad, so they look only to the right: a text reaches no frame past its end,
a row needs no zeros, and the strip grows a little shorter at each layer.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models.charcnn import KERNELS, POOLED, CharCNN
from textray.models.packed.frames import Frames, Kernels, convolve, max_pool
from textray.models.packed.network import PackedNetwork
from textray.models.packed.strip import Layout, Strip

POOL, CELL = 3, 27
USED_UP = 4  # the cells by which the convolutions shorten a strip
RUN = 5  # the positions that the first dense layer takes or skips together


class PackedCharCNN(PackedNetwork[CharCNN]):
    """Char-CNN on a strip."""

    dropout: Tensor

    def __init__(self, plain: CharCNN, kernels: Kernels) -> None:
        super().__init__(plain, kernels)
        own = -(-np.arange(plain.length + 1) // CELL)
        row_cells = int(own[-1]) + 1  # so that even the longest row ends in a constant cell
        self.layout = Layout(
            symbols=plain.symbols,
            length=plain.length,
            cell=CELL,
            own_cells=own,
            row_cells=row_cells,
            closing_cells=USED_UP,
        )
        self.register_buffer("dropout", plain.table.new_tensor(plain.head[1].p), persistent=False)

    def logits(self, strip: Strip) -> Tensor:
        net = self.plain
        stride = POOL
        first, *convs = net.convs
        _, _, hidden, _, _, last = net.head
        assert isinstance(first, nn.Conv1d) and isinstance(hidden, nn.Linear)

        # Pooling and ReLU commute, and in this order ReLU has a third of the work.
        pooled = max_pool(self._first_layer(strip, first), POOL, self.fixed)
        x = Frames(F.relu(pooled), self.level(strip, stride)).reset()
        for conv, pooling in zip(convs, POOLED[1:], strict=True):
            assert isinstance(conv, nn.Conv1d)
            x = self.kernels.conv(x, conv)
            if pooling:
                stride *= POOL
                x = x.map(lambda values: max_pool(values, POOL, self.fixed))
                x = x.at(self.level(strip, stride))
            x = x.reset()

        runs, blank = _runs(x, net.dense.in_features // first.out_channels)
        y = self._drop(self.kernels.dense(net.dense, *runs, blank=blank))
        return last(self._drop(self.kernels.dense(hidden, y)))

    @contextmanager
    def without_dropout(self) -> Iterator[None]:
        layers = [layer for layer in self.plain.head if isinstance(layer, nn.Dropout)]

        def set_to(share: float) -> None:
            self.dropout.fill_(share)
            for layer in layers:
                layer.p = share

        before = layers[0].p
        set_to(0.0)
        try:
            yield
        finally:
            set_to(before)

    def _first_layer(self, strip: Strip, conv: nn.Conv1d) -> Tensor:
        """Apply the first convolution.

        On one-hot columns that is adding up rows of the weights. A blank adds nothing.
        """
        if self.takes_one_hot:
            x = self.one_hot(strip, first=1)
            weight = F.pad(conv.weight, (0, 0, 0, x.shape[1] - conv.in_channels))
            return convolve(x, weight, conv.bias, stride=1, padding=0)

        assert conv.bias is not None
        table = F.pad(conv.weight.permute(2, 1, 0), (0, 0, 1, 0))  # [tap, id, maps]
        table[0] += conv.bias
        taps = torch.arange(KERNELS[0], dtype=torch.int32, device=table.device)
        bags = strip.ids.unfold(0, KERNELS[0], 1) + taps * table.shape[1]
        add_up = _sums_of_rows if self.fixed else _SumsOfRows.apply
        return add_up(bags, table.flatten(0, 1))

    def _drop(self, x: Tensor) -> Tensor:
        """Apply dropout.

        With fixed shapes its share is a tensor, so that a check can turn it off in a graph.
        """
        if not (self.fixed and self.training):
            return self.plain.head[1](x)
        is_kept = torch.rand(x.shape, device=x.device) >= self.dropout
        return x * is_kept / (1 - self.dropout)


def _sums_of_rows(bags: Tensor, table: Tensor, offsets: Tensor | None = None) -> Tensor:
    return F.embedding_bag(bags, table, offsets, mode="sum")


class _SumsOfRows(torch.autograd.Function):
    """`_sums_of_rows` with a look-up for its gradient, which on a CPU is several times quicker."""

    @staticmethod
    def forward(context: Any, bags: Tensor, table: Tensor) -> Tensor:
        context.bags = bags
        context.rows = len(table)
        return _sums_of_rows(bags, table.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        rows, uses = context.bags.flatten().sort(stable=True)
        offsets = torch.searchsorted(rows, torch.arange(context.rows, dtype=rows.dtype))
        return None, _sums_of_rows(uses // context.bags.shape[1], gradient.contiguous(), offsets)


def _runs(x: Frames, positions: int) -> tuple[list[Tensor], list[Tensor]]:
    """Return the dense layer's input in runs: of all rows, then of one where all are padding."""
    level = x.level
    if level.fixed:
        return [x.padded(level.count(positions)).flatten(1)], []
    end = min(-(-max(level.longest, 1) // RUN) * RUN, positions)
    own = x.padded(level.count(end))
    constant = x.read(lambda values: values[level.source]).expand(1, positions - end, -1)

    def cut(frames: Tensor) -> list[Tensor]:
        return [frames[:, i : i + RUN].flatten(1) for i in range(0, frames.shape[1], RUN)]

    return cut(own), cut(constant)
