"""The arithmetic of a packed network's layers, on any device and with gradients.

Scoring on a CPU swaps in subclasses, whose weights are laid out once, or rounded to int8.
"""

import platform
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models.packed.frames import Frames, as_image, from_image

HAS_ONEDNN = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
LINE = 64  # frames


class Kernels:
    def conv(
        self, x: Frames, layer: nn.Conv1d, norm: nn.BatchNorm1d | None = None, relu: bool = True
    ) -> Frames:
        """Apply a layer to the whole strip. If it strides, `x` has the level of its output."""
        values, stride, padding = x.values, layer.stride[0], int(layer.padding[0])
        if layer.kernel_size == (1,):  # with a stride, oneDNN's gradient writes past its buffer
            values, stride = values[::stride].contiguous(), 1
        in_lines = torch.is_grad_enabled() and not x.level.fixed
        apply = _ConvolutionOnCPU.apply if in_lines else convolve
        y = apply(values, layer.weight, layer.bias, stride, padding)
        if norm is not None:
            y = _batch_norm(y, x.level.weights, norm) if norm.training else norm(y)
        return Frames(F.relu(y, inplace=norm is not None) if relu else y, x.level)

    def dense(self, layer: nn.Linear, *runs: Tensor, blank: Sequence[Tensor] = ()) -> Tensor:
        """The layer and its ReLU, on runs of columns. The last may be the empty text's, for all."""
        parts = [torch.cat([*each], dim=1) for each in (runs, blank) if each]
        widths = [part.shape[1] for part in parts]
        weights = layer.weight.split(widths, dim=1) if len(parts) > 1 else [layer.weight]
        total = _product(parts[0], weights[0], layer.bias)
        return F.relu(total + _product(parts[1], weights[1], None) if blank else total)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    return from_image(F.conv2d(as_image(x), weight[:, :, None], bias, (1, stride), (0, padding)))


class _ConvolutionOnCPU(torch.autograd.Function):
    """oneDNN finds the weights' gradient up to three times as fast on short lines as on a strip."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
    ) -> Tensor:
        y = convolve(x, weight, bias, stride, padding)
        context.save_for_backward(x.to(y.dtype), weight.to(y.dtype)[:, :, None])
        context.stride, context.padding = stride, padding
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), stride, padding = context.saved_tensors, context.stride, context.padding

        def gradients(of_output: Tensor, image: Tensor, padding: int, *wanted: bool) -> Any:
            geometry = (1, stride), (0, padding), (1, 1), False, (0, 0), 1
            return torch.ops.aten.convolution_backward(
                of_output, image, weight, [len(weight)], *geometry, wanted
            )

        of_x, _, _ = gradients(as_image(gradient), as_image(x), padding, True, False, False)
        lines = -(-len(gradient) // LINE)
        inputs = _lines(x, lines, LINE * stride, (LINE - 1) * stride + weight.shape[-1], padding)
        outputs = _lines(gradient, lines, LINE, LINE, 0)
        _, of_weight, of_bias = gradients(
            outputs, inputs, 0, False, True, context.needs_input_grad[2]
        )
        return from_image(of_x), of_weight[:, :, 0], of_bias, None, None


def _lines(x: Tensor, lines: int, step: int, width: int, padding: int) -> Tensor:
    """Cut frames into images, [lines, channels, 1, width], with zeros before and after them."""
    if step == width and len(x) == lines * width:
        return x.reshape(lines, 1, width, -1).permute(0, 3, 1, 2)
    places = (torch.arange(lines)[:, None] * step + torch.arange(width) - padding).flatten()
    inside = places.clamp(0, len(x) - 1)
    cut = x.index_select(0, inside).index_fill_(0, (places != inside).nonzero()[:, 0], 0)
    return cut.view(lines, 1, width, -1).permute(0, 3, 1, 2)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """On AMD's processors, torch's usual product runs at under half the rate of oneDNN's."""
    in_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if HAS_ONEDNN and x.is_cpu and in_float32 and len(x) > 1 and not torch.compiler.is_compiling():
        return F.linear(x.to_mkldnn(), weight, bias).to_dense()
    return F.linear(x, weight, bias)


def _batch_norm(x: Tensor, weights: Tensor, norm: nn.BatchNorm1d) -> Tensor:
    """Each frame counts once for every position that it stands for in the padded batch."""
    positions = weights.sum(dtype=norm.weight.dtype)
    with torch.autocast(x.device.type, enabled=False):
        y, mean, variance = _WeightedNorm.apply(
            x.to(positions.dtype), weights / positions, norm.weight, norm.bias, norm.eps
        )
    with torch.no_grad():
        unbiased = variance * (positions / (positions - 1))
        assert norm.running_mean is not None and norm.running_var is not None
        assert norm.num_batches_tracked is not None and norm.momentum is not None
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(unbiased, norm.momentum)
        norm.num_batches_tracked.add_(1)
    return y.to(x.dtype)


class _WeightedNorm(torch.autograd.Function):
    """Its gradient by hand takes half as many passes over the frames as autograd's."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, shares: Tensor, weight: Tensor, bias: Tensor, eps: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        mean = x.T.mv(shares)  # which the compiler turns into a sum, and so can fuse
        centred = x - mean
        variance = (centred * centred).T.mv(shares)
        precision = (variance + eps).rsqrt()
        scale = weight * precision
        context.save_for_backward(centred, shares, precision, scale)
        context.mark_non_differentiable(mean, variance)
        return torch.addcmul(bias, centred, scale), mean, variance

    @staticmethod
    def backward(context: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        centred, shares, precision, scale = context.saved_tensors
        of_bias = gradient.sum(dim=0)
        of_weight = (gradient * centred).sum(dim=0) * precision
        through_statistics = torch.addcmul(of_bias, centred, of_weight * precision)
        of_x = torch.addcmul(gradient, shares[:, None], through_statistics, value=-1).mul_(scale)
        return of_x, None, of_weight, of_bias, None
