"""k-max pooling: each channel's k largest values, in their original order.

Ties are common after ReLU and over padding, and `torch.topk` breaks them in no stated way.
Here the earliest position wins, which is what lets the fast path leave padding out.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

FEW = 8


def kmax(x: Tensor, k: int) -> Tensor:  # [batch, channels, time] -> [batch, channels, k]
    return x.gather(-1, kmax_positions(x.detach(), k))


def kmax_positions(x: Tensor, k: int) -> Tensor:
    """Where each channel's k largest values are, from first to last."""
    if torch.onnx.is_in_onnx_export():  # where TopK does promise that the earliest wins
        return x.topk(k).indices.sort().values
    if k > FEW:
        return x.argsort(dim=-1, descending=True, stable=True)[..., :k].sort().values
    found: list[Tensor] = []
    for position in (_by_masking if torch.compiler.is_compiling() else _by_pooling)(x, k):
        for i, other in enumerate(found):  # an insertion sort, on all channels at once
            found[i], position = other.minimum(position), other.maximum(position)
        found.append(position)
    return torch.stack(found, dim=-1).long()


def _by_pooling(x: Tensor, k: int) -> list[Tensor]:
    """Take the first maximum k times. Max pooling does that for many channels at once."""
    left, positions = x[:, :, None].clone(memory_format=torch.channels_last), []
    for _ in range(k):
        _, position = F.max_pool2d(left, (1, x.shape[-1]), return_indices=True)
        left.scatter_(-1, position, -torch.inf)
        positions.append(position[:, :, 0, 0].int())
    return positions


def _by_masking(x: Tensor, k: int) -> list[Tensor]:
    """The same, in a form that the compiler can fuse, since it writes nothing between rounds."""
    time, positions = torch.arange(x.shape[-1], device=x.device), []
    for _ in range(k):
        position = x.argmax(dim=-1)
        x = x.masked_fill(time == position[..., None], -torch.inf)
        positions.append(position.int())
    return positions


def kmax_within(x: Tensor, lengths: Tensor, k: int | Tensor) -> Tensor:
    """Of each row's first `lengths` positions, with a `k` for all or for each. Zeros follow."""
    most = k if isinstance(k, int) else int(k.max())
    x = F.pad(x, (0, max(most - x.shape[-1], 0)))
    time = torch.arange(x.shape[-1], device=x.device)
    x = x.masked_fill(time >= lengths[:, None, None], torch.finfo(x.dtype).min)
    spare = time[:most] >= lengths.clamp(max=k)[:, None, None]
    if isinstance(k, int):
        return kmax(x, k).masked_fill(spare, 0)
    best = x.detach().argsort(dim=-1, descending=True, stable=True)[..., :most]
    return x.gather(-1, best.masked_fill(spare, len(time) - 1).sort().values).masked_fill(spare, 0)
