"""VDCNN without its padding: the same function, gradients and statistics as `VDCNN.forward`."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models.kmax import kmax
from textray.models.packed import Packed
from textray.models.vdcnn import VDCNN, Block, ConvNorm, K
from textray.text.ragged import Ragged


class FastVDCNN(nn.Module):
    def __init__(self, plain: VDCNN) -> None:
        super().__init__()
        self.plain = plain

    def forward(self, ids: Ragged) -> Tensor:
        net = self.plain
        x = Packed.from_ids(ids, net.length, net.stem.weight.device)
        x = x.map(net.embedding).conv(net.stem)
        for layer in net.body:
            if isinstance(layer, Block):
                x = _block(x, layer)
            elif isinstance(layer, nn.MaxPool1d):
                x = x.max_pool(3, stride=2, padding=1)
            else:  # k-max moves frames about, so from here on every position is live
                x = Packed.from_padded(layer(x.padded()))
        return net.head(_kmax(x).flatten(1))


def _block(x: Packed, block: Block) -> Packed:
    y = _conv_norm(_conv_norm(x, block.first).map(F.relu_), block.second)
    if block.shortcut is not None:
        y = y.add(_conv_norm(x, block.shortcut) if isinstance(block.shortcut, ConvNorm) else x)
    return y.map(F.relu_)


def _conv_norm(x: Packed, layer: ConvNorm) -> Packed:
    """Batch norm is not folded into the weights: the changed rounding would move k-max's picks."""
    x = x.conv(layer.conv)
    return _batch_norm(x, layer.norm) if layer.training else x.map(layer.norm)


def _batch_norm(x: Packed, norm: nn.BatchNorm1d) -> Packed:
    """Each frame counts once for every position that it stands for in the padded batch."""
    positions = x.layout.locate_all(np.arange(x.layout.length)).ravel()
    shares = torch.from_numpy(np.bincount(positions, minlength=len(x.frames)) / len(positions))
    shares = shares.to(norm.weight, non_blocking=True)

    with torch.autocast(shares.device.type, enabled=False):
        frames = x.frames.to(shares.dtype)
        mean = shares @ frames
        centred = frames - mean
        variance = shares @ (centred * centred)
        frames = torch.addcmul(norm.bias, centred, norm.weight * (variance + norm.eps).rsqrt())

    with torch.no_grad():
        unbiased = variance * len(positions) / (len(positions) - 1)
        norm.get_buffer("running_mean").lerp_(mean, norm.momentum or 0)
        norm.get_buffer("running_var").lerp_(unbiased, norm.momentum or 0)
        norm.get_buffer("num_batches_tracked").add_(1)
    return Packed(frames.to(x.frames.dtype), x.layout)


def _kmax(x: Packed) -> Tensor:
    """The earliest of equals wins, so of the constant frames only the first K can be chosen."""
    positions = np.arange(x.layout.length)
    wanted = (positions < x.layout.live.max() + K) | (positions >= x.layout.origins[-1])
    return kmax(x.padded(positions[wanted]), K)
