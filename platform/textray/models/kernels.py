"""The arithmetic of a packed network's layers, on any device and with gradients.

Scoring on a CPU swaps in subclasses, whose weights are laid out once, or rounded to int8.
"""

import platform
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models.packed import Packed

HAS_ONEDNN = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()


class Kernels:
    def conv(
        self, x: Packed, layer: nn.Conv1d, norm: nn.BatchNorm1d | None = None, relu: bool = True
    ) -> Packed:
        weight, stride = layer.weight[:, :, None], (1, layer.stride[0])
        x = x.conv(layer, lambda images: F.conv2d(images, weight, layer.bias, stride))
        if norm is not None:
            x = _batch_norm(x, norm) if norm.training else x.map(norm)
        return x.map(F.relu) if relu else x

    def dense(self, layer: nn.Linear, *runs: Tensor, blank: Sequence[Tensor] = ()) -> Tensor:
        """The layer and its ReLU, on runs of columns. The last may be the empty text's, for all."""
        parts = [torch.cat([*each], dim=1) for each in (runs, blank) if each]
        widths = [part.shape[1] for part in parts]
        weights = layer.weight.split(widths, dim=1) if len(parts) > 1 else [layer.weight]
        return F.relu(sum(map(_product, parts, weights), layer.bias))


def _product(x: Tensor, weight: Tensor) -> Tensor:
    """On AMD's processors, torch's usual product runs at under half the rate of oneDNN's."""
    in_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if HAS_ONEDNN and x.is_cpu and in_float32 and len(x) > 1:
        return F.linear(x.to_mkldnn(), weight).to_dense()
    return F.linear(x, weight)


def _batch_norm(x: Packed, norm: nn.BatchNorm1d) -> Packed:
    """Each frame counts once for every position that it stands for in the padded batch."""
    positions = x.layout.rows * x.layout.length
    shares = x.layout.uses(len(x.frames)).to(norm.weight.dtype) / positions

    with torch.autocast(shares.device.type, enabled=False):
        frames = x.frames.to(shares.dtype)
        mean = shares @ frames
        centred = frames - mean
        variance = shares @ (centred * centred)
        frames = torch.addcmul(norm.bias, centred, norm.weight * (variance + norm.eps).rsqrt())

    with torch.no_grad():
        unbiased = variance * positions / (positions - 1)
        norm.get_buffer("running_mean").lerp_(mean, norm.momentum or 0)
        norm.get_buffer("running_var").lerp_(unbiased, norm.momentum or 0)
        norm.get_buffer("num_batches_tracked").add_(1)
    return Packed(frames.to(x.frames.dtype), x.layout)
