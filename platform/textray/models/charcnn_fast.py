"""Char-CNN without its padding: the same function and gradients as `CharCNN.forward`."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models.charcnn import KERNELS, POOLED, CharCNN
from textray.models.packed import Packed
from textray.text.ragged import Ragged


class FastCharCNN(nn.Module):
    def __init__(self, plain: CharCNN) -> None:
        super().__init__()
        self.plain = plain

    def forward(self, ids: Ragged) -> Tensor:
        net = self.plain
        x = Packed.from_ids(ids, net.length, net.dense.weight.device)
        for layer, (conv, pooled) in enumerate(zip(net.convs, POOLED, strict=True)):
            assert isinstance(conv, nn.Conv1d)
            x = x.conv(conv) if layer else _look_up(x, conv)
            if pooled:
                x = x.max_pool(3, stride=3)
            x = x.map(F.relu)  # it commutes with pooling, which leaves a third of the work
        return net.head(_dense(x, net.dense))


def _look_up(ids: Packed, conv: nn.Conv1d) -> Packed:
    """Convolving one-hot columns is adding up one row of weights for each place in the window."""
    kernel = KERNELS[0]
    assert conv.bias is not None
    table = F.pad(conv.weight.permute(2, 1, 0), (0, 0, 1, 0))  # [place, id, maps]; a blank adds 0
    table[0] += conv.bias
    first_rows = torch.arange(kernel, device=table.device) * table.shape[1]

    def window(x: Tensor) -> Tensor:
        bags = (x.unfold(1, kernel, 1) + first_rows).flatten(0, 1)
        return F.embedding_bag(bags, table.flatten(0, 1), mode="sum").unflatten(0, (len(x), -1))

    return ids.slide(window, kernel, stride=1, padding=0, fill=0)


def _dense(x: Packed, layer: nn.Linear) -> Tensor:
    """Positions that are padding in every row are multiplied once, and act as a bias."""
    length, maps = x.layout.length, x.frames.shape[1]
    live = int(x.layout.live.max())
    near, far = layer.weight.split([live * maps, (length - live) * maps], dim=1)
    padding = x.take(x.layout.locate(np.array(-1), np.arange(live, length))).flatten()
    texts = x.padded(np.arange(live)).transpose(1, 2).flatten(1)
    # With the weights on the left, their gradient comes out in their own layout.
    return (near @ texts.T).T.contiguous() + (far @ padding + layer.bias)
