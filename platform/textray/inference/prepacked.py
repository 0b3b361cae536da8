"""Scoring on an x86 CPU: oneDNN's kernels, with each layer's weights laid out for them once."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models.packed.frames import Frames, as_image, from_image
from textray.models.packed.kernels import Kernels

ONEDNN = torch.ops.mkldnn
TYPICAL_ROWS, TYPICAL_FRAMES = 128, 8192


class Prepacked(Kernels):
    """It keeps the weights as it first saw them."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._kernel, self._matrix = cache(_pack_kernel), cache(_pack_matrix)
        self._blanks: dict[tuple[nn.Linear, int], Tensor] = {}

    def conv(
        self, x: Frames, layer: nn.Conv1d, norm: nn.BatchNorm1d | None = None, relu: bool = True
    ) -> Frames:
        weight, bias = self._kernel(layer, norm, self.dtype)
        how = *geometry(layer), "relu" if relu else "none", (), ""
        image = ONEDNN._convolution_pointwise(as_image(x.values.to(self.dtype)), weight, bias, *how)
        return Frames(from_image(image), x.level)

    def dense(self, layer: nn.Linear, *runs: Tensor, blank: Sequence[Tensor] = ()) -> Tensor:
        total, start = layer.bias.data, 0
        for run in runs:
            total, start = total + self._product(layer, start, run), start + run.shape[1]
        for run in blank:
            if (layer, start) not in self._blanks:
                self._blanks[layer, start] = self._product(layer, start, run)
            total, start = total + self._blanks[layer, start], start + run.shape[1]
        return F.relu(total)

    def _product(self, layer: nn.Linear, start: int, run: Tensor) -> Tensor:
        matrix = self._matrix(layer, start, start + run.shape[1], self.dtype)
        return ONEDNN._linear_pointwise(run.to(self.dtype), matrix, None, "none", [], "")


def _pack_kernel(layer: nn.Conv1d, norm: nn.BatchNorm1d | None, dtype: torch.dtype) -> list[Tensor]:
    weight, bias = folded(layer, norm)
    weight = weight.to(dtype, memory_format=torch.channels_last)
    packed = ONEDNN._reorder_convolution_weight(weight, *geometry(layer), typical_image(layer))
    return [packed, bias.to(dtype)]


def _pack_matrix(layer: nn.Linear, start: int, end: int, dtype: torch.dtype) -> Tensor:
    weight = layer.weight[:, start:end].to(dtype).contiguous()
    return ONEDNN._reorder_linear_weight(weight, TYPICAL_ROWS)


def folded(layer: nn.Conv1d, norm: nn.BatchNorm1d | None) -> tuple[Tensor, Tensor]:
    """The weights and bias of a 2-D convolution that does batch norm too."""
    weight, bias = layer.weight, layer.bias
    if norm is not None:
        statistics = norm.get_buffer("running_mean"), norm.get_buffer("running_var"), norm.eps
        weight, bias = nn.utils.fuse_conv_bn_weights(
            weight, bias, *statistics, norm.weight, norm.bias
        )
    assert bias is not None
    return weight[:, :, None], bias


def geometry(layer: nn.Conv1d) -> tuple[list[int], list[int], list[int], int]:
    """Padding, stride, dilation and groups."""
    return [0, int(layer.padding[0])], [1, layer.stride[0]], [1, 1], 1


def typical_image(layer: nn.Conv1d) -> list[int]:
    return [1, layer.in_channels, 1, TYPICAL_FRAMES]
