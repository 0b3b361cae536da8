"""Scoring on an x86 CPU by oneDNN's kernels, in float32, bf16 or int8.

Each layer's weights are laid out for the kernels once. The operators are private to torch, which
has them for its own compiler, so `has_prepacked` and `has_int8` try them before they are used.

In int8, activations are bytes, with one step for each layer, and stay bytes from one convolution to
the next. Weights have a step for each output. The first layer and the last stay in float32.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.inference.config import Ranges
from textray.models.packed.frames import HAS_ONEDNN, Frames, Kernels, Level, as_image, from_image

ONEDNN = torch.ops.mkldnn
QUANTIZED = torch.ops.onednn
TYPICAL_ROWS, TYPICAL_FRAMES = 128, 8192  # the input sizes that weights are laid out for

# Without VNNI, a processor adds two products in 16 bits, and 2 * 255 * 127 would saturate.
# So weights keep to 7 bits everywhere, and the cost that a model records holds on every machine.
LARGEST_WEIGHT, LARGEST_BYTE = 63, 255


@cache
def has_prepacked(dtype: torch.dtype) -> bool:
    """Whether `Prepacked` works in this dtype, with this CPU and this torch."""
    return HAS_ONEDNN and _gives_right_answers(Prepacked(dtype), _probe_layers())


@cache
def has_int8() -> bool:
    """Whether `Int8` works with this CPU and this torch."""
    if not has_prepacked(torch.float32):  # which the first layer needs
        return False
    layers = _probe_layers()
    ranges = {name: [0.0, 1.0, 2.0] for name, _ in layers.named_children()}
    return _gives_right_answers(Int8(layers, ranges), layers)


class Prepacked(Kernels):
    """Kernels for scoring, which lay each layer's weights out once and fuse batch norm in.

    They keep the weights as they first saw them.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._kernel = cache(_pack_kernel)
        self._matrix = cache(_pack_matrix)
        self._blanks: dict[tuple[nn.Linear, int], Tensor] = {}

    def conv(
        self, x: Frames, layer: nn.Conv1d, norm: nn.BatchNorm1d | None = None, relu: bool = True
    ) -> Frames:
        weight, bias = self._kernel(layer, norm, self.dtype)
        image = as_image(x.values.to(self.dtype))
        activation = "relu" if relu else "none"
        image = ONEDNN._convolution_pointwise(
            image, weight, bias, *_geometry(layer), activation, (), ""
        )
        return Frames(from_image(image), x.level)

    def dense(self, layer: nn.Linear, *runs: Tensor, blank: Sequence[Tensor] = ()) -> Tensor:
        total = layer.bias.data
        start = 0
        for run in runs:
            total = total + self._product(layer, start, run)
            start += run.shape[1]
        for run in blank:
            if (layer, start) not in self._blanks:
                self._blanks[layer, start] = self._product(layer, start, run)
            total = total + self._blanks[layer, start]
            start += run.shape[1]
        return F.relu(total)

    def _product(self, layer: nn.Linear, start: int, run: Tensor) -> Tensor:
        matrix = self._matrix(layer, start, start + run.shape[1], self.dtype)
        return ONEDNN._linear_pointwise(run.to(self.dtype), matrix, None, "none", [], "")


class RangeRecorder(Kernels):
    """Kernels that note each layer's lowest and highest input and highest output, for int8."""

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
        self.ranges[self.names[layer]] = [
            min(low, x.min().item()),
            max(high, x.max().item()),
            max(peak, y.max().item()),
        ]


class Int8(Prepacked):
    """Kernels that score in int8, within the ranges that `RangeRecorder` found."""

    def __init__(self, network: nn.Module, ranges: Ranges) -> None:
        super().__init__(torch.float32)
        self.ranges = {network.get_submodule(name): seen for name, seen in ranges.items()}
        self._rounded_kernel = cache(_pack_int8_kernel)
        self._rounded_matrix = cache(_pack_int8_matrix)

    def conv(
        self, x: Frames, layer: nn.Conv1d, norm: nn.BatchNorm1d | None = None, relu: bool = True
    ) -> Frames:
        if layer not in self.ranges:
            return super().conv(x, layer, norm, relu)
        low, high, peak = self.ranges[layer]
        grid = _Grid(x.step) if x.step else _Grid.over(low, high)
        out = _Grid.over(0, peak)
        padding, stride, *rest = _geometry(layer)
        # The output's step, zero, dtype and activation. Without a ReLU it stays in float32.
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


def _probe_layers() -> nn.ModuleList:
    """Return a tiny convolution and a tiny dense layer, each of which turns ones into twos."""
    # On the meta device they draw no random weights, so the caller's seed is untouched.
    layers = nn.Conv1d(4, 4, 2, device="meta"), nn.Linear(8, 4, device="meta")
    for layer in layers:
        layer.weight = nn.Parameter(torch.full(layer.weight.shape, 1 / 8, dtype=torch.float32))
        layer.bias = nn.Parameter(torch.ones(4, dtype=torch.float32))
    return nn.ModuleList(layers)


def _gives_right_answers(kernels: Kernels, layers: nn.ModuleList) -> bool:
    """Run the probe's layers by every operator that `kernels` calls, and check the results."""
    conv, dense = layers
    assert isinstance(conv, nn.Conv1d) and isinstance(dense, nn.Linear)
    ones = torch.ones(4, 8, dtype=torch.float32)
    frames = Frames(ones.view(8, 4), cast(Level, None))  # these kernels only pass the level on
    try:
        with torch.inference_mode():
            outputs = [kernels.conv(frames, conv, relu=relu).real() for relu in (True, False)]
            outputs.append(kernels.dense(dense, ones))
            return all((output - 2).abs().max() < 0.05 for output in outputs)
    except Exception:  # an operator that is missing or has changed may raise anything
        logging.getLogger(__name__).info("oneDNN's operators cannot be used.", exc_info=True)
        return False


def _pack_kernel(layer: nn.Conv1d, norm: nn.BatchNorm1d | None, dtype: torch.dtype) -> list[Tensor]:
    weight, bias = _fused_with_norm(layer, norm)
    weight = weight.to(dtype, memory_format=torch.channels_last)
    packed = ONEDNN._reorder_convolution_weight(weight, *_geometry(layer), _typical_image(layer))
    return [packed, bias.to(dtype)]


def _pack_matrix(layer: nn.Linear, start: int, end: int, dtype: torch.dtype) -> Tensor:
    weight = layer.weight[:, start:end].to(dtype).contiguous()
    return ONEDNN._reorder_linear_weight(weight, TYPICAL_ROWS)


def _fused_with_norm(layer: nn.Conv1d, norm: nn.BatchNorm1d | None) -> tuple[Tensor, Tensor]:
    """Return the weights and bias of a 2-D convolution that does batch norm too."""
    weight, bias = layer.weight, layer.bias
    if norm is not None:
        statistics = norm.get_buffer("running_mean"), norm.get_buffer("running_var"), norm.eps
        weight, bias = nn.utils.fuse_conv_bn_weights(
            weight, bias, *statistics, norm.weight, norm.bias
        )
    assert bias is not None
    return weight[:, :, None], bias


def _geometry(layer: nn.Conv1d) -> tuple[list[int], list[int], list[int], int]:
    """Return the layer's padding, stride, dilation and groups, as a 2-D convolution's."""
    return [0, int(layer.padding[0])], [1, layer.stride[0]], [1, 1], 1


def _typical_image(layer: nn.Conv1d) -> list[int]:
    return [1, layer.in_channels, 1, TYPICAL_FRAMES]


@dataclass(frozen=True)
class _Grid:
    """The real numbers that bytes stand for: the byte `zero + n` is `n * step`."""

    step: float
    zero: int = 0

    @classmethod
    def over(cls, low: float, high: float) -> Self:
        step = (high - low) / LARGEST_BYTE or 1.0
        return cls(step, round(-low / step))

    def round(self, x: Tensor) -> Tensor:
        return (x / self.step).add_(self.zero + 0.5).clamp_(0, LARGEST_BYTE).to(torch.uint8)


def _pack_int8_kernel(layer: nn.Conv1d, norm: nn.BatchNorm1d | None, grid: _Grid) -> list[Tensor]:
    weight, bias = _fused_with_norm(layer, norm)
    weight, steps, zeros = _rounded(weight)
    padding, stride, *rest = _geometry(layer)
    packed = QUANTIZED.qconv_prepack(
        weight, steps, grid.step, grid.zero, stride, padding, *rest, _typical_image(layer)
    )
    return [packed, steps, zeros, bias]


def _pack_int8_matrix(layer: nn.Linear, start: int, end: int) -> list[Tensor]:
    weight, steps, zeros = _rounded(layer.weight[:, start:end])
    return [QUANTIZED.qlinear_prepack(weight, [TYPICAL_ROWS, end - start]), steps, zeros]


def _rounded(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Round weights to int8, and return them with each output's step and zero."""
    rows = weight.flatten(1)
    steps = rows.abs().amax(dim=1).clamp(min=1e-12) / LARGEST_WEIGHT
    rounded = (rows / steps[:, None]).round().to(torch.int8).reshape(weight.shape)
    return rounded, steps, torch.zeros(len(steps), dtype=torch.long)
