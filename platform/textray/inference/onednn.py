"""Scoring on an x86 CPU: oneDNN's kernels, with each layer's weights laid out for them once.

Scoring in int8 on an x86 CPU, and the ranges of activations that it needs.

Activations are bytes, with one step for each layer, and stay bytes from one convolution to the
next. Weights have a step for each output. The first layer and the last stay in float32.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.inference.config import Ranges
from textray.models.packed.frames import Frames, Kernels, as_image, from_image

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


QUANTIZED = torch.ops.onednn

# Without VNNI, a processor adds two products in 16 bits, and 2 * 255 * 127 would saturate.
# So weights keep to 7 bits everywhere, and the cost that a model records holds on every machine.
LARGEST_WEIGHT, LARGEST_BYTE = 63, 255


class RangeRecorder(Kernels):
    """Notes each layer's lowest and highest input, and its highest output."""

    def __init__(self, network: nn.Module) -> None:
        self.names = {layer: name for name, layer in network.named_modules()}
        self.ranges: Ranges = {}

    def conv(
        self, x: Frames, layer: nn.Conv1d, norm: nn.BatchNorm1d | None = None, relu: bool = True
    ) -> Frames:
        y = super().conv(x, layer, norm, relu)
        if relu or norm is not None:  # all but VDCNN's first layer
            self._note(layer, x.values, y.values)
        return y

    def dense(self, layer: nn.Linear, *runs: Tensor, blank: Sequence[Tensor] = ()) -> Tensor:
        y = super().dense(layer, *runs, blank=blank)
        for run in (*runs, *blank):
            self._note(layer, run, y)
        return y

    def _note(self, layer: nn.Module, x: Tensor, y: Tensor) -> None:
        low, high, peak = self.ranges.get(self.names[layer], (0.0, 0.0, 0.0))
        seen = min(low, x.min().item()), max(high, x.max().item()), max(peak, y.max().item())
        self.ranges[self.names[layer]] = list(seen)


@dataclass(frozen=True)
class _Grid:
    """The byte `zero + n` stands for `n * step`."""

    step: float
    zero: int = 0

    @classmethod
    def over(cls, low: float, high: float) -> Self:
        step = (high - low) / LARGEST_BYTE or 1.0
        return cls(step, round(-low / step))

    def round(self, x: Tensor) -> Tensor:
        return (x / self.step).add_(self.zero + 0.5).clamp_(0, LARGEST_BYTE).to(torch.uint8)


class Int8(Prepacked):
    def __init__(self, network: nn.Module, ranges: Ranges) -> None:
        super().__init__(torch.float32)
        self.ranges = {network.get_submodule(name): seen for name, seen in ranges.items()}
        self._rounded_kernel, self._rounded_matrix = (
            cache(_pack_int8_kernel),
            cache(_pack_int8_matrix),
        )

    def conv(
        self, x: Frames, layer: nn.Conv1d, norm: nn.BatchNorm1d | None = None, relu: bool = True
    ) -> Frames:
        if layer not in self.ranges:
            return super().conv(x, layer, norm, relu)
        low, high, peak = self.ranges[layer]
        grid, out = _Grid(x.step) if x.step else _Grid.over(low, high), _Grid.over(0, peak)
        padding, stride, *rest = geometry(layer)
        result = (out.step, 0, None, "relu") if relu else (1.0, 0, torch.float32, "none")
        image = as_image(x.values if x.step else grid.round(x.values))
        weights = self._rounded_kernel(layer, norm, grid)
        image = QUANTIZED.qconv_pointwise(
            image, grid.step, grid.zero, *weights, stride, padding, *rest, *result, [], ""
        )
        return Frames(from_image(image), x.level, out.step if relu else None)

    def _product(self, layer: nn.Linear, start: int, run: Tensor) -> Tensor:
        grid = _Grid.over(*self.ranges[layer][:2])
        inputs = grid.round(run), grid.step, grid.zero
        matrix = self._rounded_matrix(layer, start, start + run.shape[1])
        return QUANTIZED.qlinear_pointwise(
            *inputs, *matrix, None, 1.0, 0, torch.float32, "none", [], ""
        )


def _pack_int8_kernel(layer: nn.Conv1d, norm: nn.BatchNorm1d | None, grid: _Grid) -> list[Tensor]:
    weight, bias = folded(layer, norm)
    weight, steps, zeros = _rounded(weight)
    padding, stride, *rest = geometry(layer)
    how = grid.step, grid.zero, stride, padding, *rest, typical_image(layer)
    return [QUANTIZED.qconv_prepack(weight, steps, *how), steps, zeros, bias]


def _pack_int8_matrix(layer: nn.Linear, start: int, end: int) -> list[Tensor]:
    weight, steps, zeros = _rounded(layer.weight[:, start:end])
    return [QUANTIZED.qlinear_prepack(weight, [TYPICAL_ROWS, end - start]), steps, zeros]


def _rounded(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """With each output's step and zero."""
    rows = weight.flatten(1)
    steps = rows.abs().amax(dim=1).clamp(min=1e-12) / LARGEST_WEIGHT
    rounded = (rows / steps[:, None]).round().to(torch.int8).reshape(weight.shape)
    return rounded, steps, torch.zeros(len(steps), dtype=torch.long)
