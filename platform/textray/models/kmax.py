"""k-max pooling: each channel's k largest values, in their original order.

Ties are common after ReLU and over padding, and `torch.topk` breaks them in no stated way.
Here the earliest position wins, which is what lets the fast path leave padding out.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

FEW = 8


def kmax(x: Tensor, k: int) -> Tensor:  # [batch, channels, time] -> [batch, channels, k]
    with torch.no_grad():
        if k <= FEW:
            best = _by_elimination(x, k)
        else:
            best = x.argsort(dim=-1, descending=True, stable=True)[..., :k].sort().values
    return x.gather(-1, best)


def _by_elimination(x: Tensor, k: int) -> Tensor:
    """Take the first maximum k times. Max pooling does that for many channels at once."""
    left = x[:, :, None].clone(memory_format=torch.channels_last)
    found: list[Tensor] = []
    for _ in range(k):
        _, position = F.max_pool2d(left, (1, x.shape[-1]), return_indices=True)
        left.scatter_(-1, position, -torch.inf)
        position = position[:, :, 0, 0].int()
        for i, other in enumerate(found):  # an insertion sort, on all channels at once
            found[i], position = other.minimum(position), other.maximum(position)
        found.append(position)
    return torch.stack(found, dim=-1).long()
