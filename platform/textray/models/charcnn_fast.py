"""Char-CNN without its padding: the same function and gradients as `CharCNN.forward`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models.charcnn import KERNELS, POOLED, CharCNN
from textray.models.fast import Fast
from textray.models.packed import Packed, pooled

RUN = 5  # the positions that the first dense layer takes or skips together


class FastCharCNN(Fast[CharCNN]):
    def logits(self, ids: Packed) -> Tensor:
        net = self.plain
        first, *convs = net.convs
        _, dropout, hidden, _, last_dropout, last = net.head
        assert isinstance(first, nn.Conv1d) and isinstance(hidden, nn.Linear)

        x = _look_up(ids, first)
        for conv, pooling in zip(convs, POOLED[1:], strict=True):
            assert isinstance(conv, nn.Conv1d)
            x = self.kernels.conv(x, conv)
            if pooling:
                x = x.max_pool(3, stride=3)
        live, blank = _runs(x)
        y = dropout(self.kernels.dense(net.dense, *live, blank=blank))
        return last(last_dropout(self.kernels.dense(hidden, y)))


def _look_up(ids: Packed, conv: nn.Conv1d) -> Packed:
    """The first layer, pooled. Convolving one-hot columns is adding up rows of the weights."""
    kernel = KERNELS[0]
    assert conv.bias is not None
    table = F.pad(conv.weight.permute(2, 1, 0), (0, 0, 1, 0))  # [place, id, maps]; a blank adds 0
    table[0] += conv.bias
    first_rows = ids.layout.count(kernel) * table.shape[1]

    def window(x: Tensor) -> Tensor:
        bags = (x.unfold(1, kernel, 1) + first_rows).flatten(0, 1)
        add_up = _SumsOfRows.apply if table.is_cpu else _sums_of_rows
        sums = add_up(bags, table.flatten(0, 1)).unflatten(0, (len(x), -1))
        return torch.relu(pooled(sums, 3, 3))  # they commute, and this is a third of the work

    return ids.slide(window, kernel + 2, stride=3)


def _sums_of_rows(bags: Tensor, table: Tensor, offsets: Tensor | None = None) -> Tensor:
    return F.embedding_bag(bags, table, offsets, mode="sum")


class _SumsOfRows(torch.autograd.Function):
    """Its gradient is a look-up too, which on a CPU is several times quicker than torch's way."""

    @staticmethod
    def forward(context: Any, bags: Tensor, table: Tensor) -> Tensor:
        context.bags, context.rows = bags, len(table)
        return _sums_of_rows(bags, table.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        rows, uses = context.bags.flatten().sort(stable=True)
        offsets = torch.searchsorted(rows, torch.arange(context.rows, dtype=rows.dtype))
        return None, _sums_of_rows(uses // context.bags.shape[1], gradient.contiguous(), offsets)


def _runs(x: Packed) -> tuple[list[Tensor], list[Tensor]]:
    """The dense layer's input: of all rows, and then where they are all padding, of one."""
    layout = x.layout
    end = min(-(-max(layout.longest, 1) // RUN) * RUN, layout.length)
    live = x.padded(layout.count(end))
    blank = x.padded(layout.count(layout.length, start=end), empty=True)

    def cut(frames: Tensor) -> list[Tensor]:
        starts = range(0, frames.shape[-1], RUN)
        return [frames[..., i : i + RUN].transpose(1, 2).flatten(1) for i in starts]

    return cut(live), cut(blank)
