"""A strip's activations on the device, and the arithmetic of a packed network's layers.

The activations are one [frames, channels] matrix. `Kernels` runs on any device, with gradients.
Scoring on an x86 CPU swaps in subclasses from `inference/onednn.py`, whose weights are laid out
once, or rounded to int8.
"""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models.packed.strip import (
    CONSTANT,
    FIRST_EDGE_CELL,
    LAST,
    OWN,
    SOURCE_CELL,
    ZERO,
    Layout,
    Strip,
)

# Whether torch's public oneDNN support is there. `inference/onednn.py` probes the private part.
HAS_ONEDNN = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
LINE = 64  # frames in each of the short lines on which a CPU finds a kernel's gradient


@dataclass(frozen=True)
class Level:
    """What each frame of a strip is, from one pooling to the next.

    If it is `fixed`, no shape depends on the data, so the host never waits for the device and a
    graph can be replayed. A CPU does better to list the few frames that it must reset.
    """

    length: int  # frames in a padded row
    edge: int  # the first of them that may feel the right edge
    first_edge_frame: int  # where in the strip that one's copy lies
    source: int  # the frame that holds the constant
    starts: Tensor  # [rows, 1], each row's first frame
    own: Tensor  # [rows, 1], how many frames are each row's own
    is_own: Tensor  # [frames, 1]
    is_constant: Tensor  # [frames, 1]
    weights: Tensor  # [frames], how many frames of the padded batch each stands for
    others: Tensor | None  # the frames that are not own, unless it is fixed

    @classmethod
    def of(cls, strip: Strip, layout: Layout, stride: int, fixed: bool) -> Self:
        """Return the level at which a frame stands for `stride` positions."""
        each = layout.cell // stride  # frames in a cell
        length = -(-layout.length // stride)
        kinds = strip.kinds[:, None].expand(-1, each)
        within_length = torch.arange(each, device=kinds.device) <= (length - 1) % each
        is_own = (kinds == OWN) | ((kinds == LAST) & within_length)
        is_zero = (kinds == ZERO) | ((kinds == LAST) & ~within_length)
        return cls(
            length=length,
            edge=min((layout.row_cells - layout.edge_cells) * each, length),
            first_edge_frame=FIRST_EDGE_CELL * each,
            source=SOURCE_CELL * each,
            starts=strip.starts[:, None] * each,
            own=strip.own[:, None] * each,
            is_own=is_own.reshape(-1, 1),
            is_constant=(kinds == CONSTANT).reshape(-1, 1),
            weights=(strip.weights[:, None] * ~is_zero).flatten(),
            others=None if fixed else _listed(~is_own),
        )

    def of_whole_rows(self, length: int) -> Self:
        """Return a level of the same rows, each a zero frame and then `length` of its own."""
        rows = len(self.starts)
        is_own = (self.count(length + 1) > 0).expand(rows, -1)
        is_real = self.own > 0
        return type(self)(
            length=length,
            edge=length,
            first_edge_frame=0,
            source=0,
            starts=self.count(rows)[:, None] * (length + 1) + 1,
            own=is_real * length,
            is_own=is_own.reshape(-1, 1),
            is_constant=is_own.new_zeros(is_own.numel(), 1),
            weights=(is_real & is_own).flatten(),
            others=None if self.fixed else _listed(~is_own),
        )

    @property
    def fixed(self) -> bool:
        """Whether no tensor's shape may depend on the data."""
        return self.others is None

    @property
    def longest(self) -> int:
        """The position from which no row has a frame of its own."""
        return self.length if self.fixed else int(self.own.max())

    def frames_at(self, positions: Tensor) -> Tensor:  # [positions] -> [rows, positions]
        """Return the frame that holds each of these positions, in each padded row."""
        at_shared_edge = (positions >= self.edge) & (self.own < self.length)
        in_row = self.starts + torch.minimum(positions, self.own)
        return torch.where(at_shared_edge, positions + (self.first_edge_frame - self.edge), in_row)

    def count(self, end: int, start: int = 0) -> Tensor:
        """Return the numbers from `start` up to `end`, on the strip's device."""
        return torch.arange(start, end, device=self.starts.device)


@dataclass(frozen=True)
class Frames:
    """A strip's activations after some layer, and the level that says what each frame is."""

    values: Tensor  # [frames, channels]
    level: Level
    step: float | None = None  # what 1 stands for, in values that are rounded to bytes

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Return a copy with `function` applied to the values."""
        return replace(self, values=function(self.values))

    def at(self, level: Level) -> Self:
        """Return a copy at another level."""
        return replace(self, level=level)

    def reset(self) -> Self:
        """Put the constant and the zeros back between the rows, where a layer has left rubbish."""
        values, level = self.values, self.level
        frames = len(values)
        if level.others is None:
            between = level.is_constant[:frames] * values[level.source]
            return replace(self, values=torch.where(level.is_own[:frames], values, between))
        reset = _Reset.apply if values.requires_grad else _reset_in_place
        return replace(self, values=reset(values, level))

    def padded(self, positions: Tensor) -> Tensor:  # -> [rows, positions, channels]
        """Return the activations that the padded batch would have at these positions."""
        indices = self.level.frames_at(positions)
        taken = self.read(lambda values: values.index_select(0, indices.flatten()))
        return taken.unflatten(0, indices.shape)

    def read(self, pick: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the values that `pick` selects, as real numbers even if stored as bytes."""
        values = self.values
        if values.requires_grad:  # a shared frame's gradient has too many terms to sum in 16 bits
            values = values.to(torch.promote_types(values.dtype, torch.float32))
        picked = pick(values).to(self.values.dtype)
        return picked if self.step is None else picked * self.step

    def real(self) -> Tensor:
        """Return all the values, as real numbers even if they are stored as bytes."""
        return self.values if self.step is None else self.values * self.step


def max_pool(values: Tensor, stride: int, fixed: bool) -> Tensor:
    """Pool by 3: side by side at a stride of 3, or centred on every second frame at one of 2."""
    # `maximum` is quicker on a CPU, but would share a tie's gradient in place of giving it whole.
    if values.requires_grad and not fixed and stride == 3 and len(values) % 3 == 0:
        windows = values.view(-1, 1, 3, values.shape[1])  # as a CPU's threads share out images
        return from_image(F.max_pool2d(windows.permute(0, 3, 1, 2), (1, 3)))
    if values.requires_grad or fixed:
        return from_image(F.max_pool2d(as_image(values), (1, 3), (1, stride), (0, 3 - stride)))
    columns = values.unfold(0, stride, stride).unbind(-1)
    pooled = torch.maximum(columns[0], columns[1])
    if stride == 3:
        return pooled.clamp_min_(columns[2])
    pooled[1:].clamp_min_(columns[1][:-1])
    return pooled


def as_image(values: Tensor) -> Tensor:  # [frames, channels] -> [1, channels, 1, frames]
    """View frames as a channels-last image one pixel high: the 1-D kernels lack that layout."""
    return values[None, None].permute(0, 3, 1, 2)


def from_image(image: Tensor) -> Tensor:
    """Undo `as_image`."""
    return image.permute(0, 2, 3, 1).flatten(0, 2)


class Kernels:
    """The layers of a packed network, by torch's public operators."""

    def conv(
        self, x: Frames, layer: nn.Conv1d, norm: nn.BatchNorm1d | None = None, relu: bool = True
    ) -> Frames:
        """Apply a layer to the whole strip. If it strides, `x` has the level of its output."""
        values = x.values
        stride = layer.stride[0]
        padding = int(layer.padding[0])
        if layer.kernel_size == (1,):  # with a stride, oneDNN's gradient writes past its buffer
            values = values[::stride].contiguous()
            stride = 1
        in_lines = torch.is_grad_enabled() and not x.level.fixed
        apply = _ConvolutionOnCPU.apply if in_lines else convolve
        y = apply(values, layer.weight, layer.bias, stride, padding)
        if norm is not None:
            y = _batch_norm(y, x.level.weights, norm) if norm.training else norm(y)
        return Frames(F.relu(y, inplace=norm is not None) if relu else y, x.level)

    def dense(self, layer: nn.Linear, *runs: Tensor, blank: Sequence[Tensor] = ()) -> Tensor:
        """Apply a layer and its ReLU to an input that comes in runs of columns.

        The runs in `blank` come last. They are the empty text's, and have one row that stands for
        all.
        """
        parts = [torch.cat([*each], dim=1) for each in (runs, blank) if each]
        widths = [part.shape[1] for part in parts]
        weights = layer.weight.split(widths, dim=1) if len(parts) > 1 else [layer.weight]
        total = _product(parts[0], weights[0], layer.bias)
        return F.relu(total + _product(parts[1], weights[1], None) if blank else total)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    """Apply a 1-D convolution to a [frames, channels] matrix."""
    return from_image(F.conv2d(as_image(x), weight[:, :, None], bias, (1, stride), (0, padding)))


def _reset_in_place(values: Tensor, level: Level) -> Tensor:
    assert level.others is not None
    between = level.is_constant[level.others] * values[level.source]
    return values.index_copy_(0, level.others, between)


class _Reset(torch.autograd.Function):
    """`Frames.reset` with a written-out gradient, which takes one pass to autograd's three."""

    @staticmethod
    def forward(context: Any, values: Tensor, level: Level) -> Tensor:
        context.level = level
        # The layer before may have saved these values, but the frames that change here pass it no
        # gradient. So there is no need for a copy, and `data` keeps autograd from asking for one.
        return _reset_in_place(values.data, level)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        level = context.level
        of_values = gradient.index_fill(0, level.others, 0)
        of_constants = gradient[level.others] * level.is_constant[level.others]
        of_values[level.source] += of_constants.sum(dim=0)
        return of_values, None


def _listed(mask: Tensor) -> Tensor:
    return mask.flatten().nonzero()[:, 0]


class _ConvolutionOnCPU(torch.autograd.Function):
    """`convolve`, with a backward pass that cuts the strip into short lines.

    oneDNN finds the weights' gradient up to three times as fast on those as on a strip.
    """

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
        x, weight = context.saved_tensors
        stride, padding = context.stride, context.padding

        def gradients(of_output: Tensor, image: Tensor, padding: int, wanted: list[bool]) -> Any:
            """Return those that are `wanted` of the input's, the weight's and the bias's."""
            return torch.ops.aten.convolution_backward(
                of_output,
                image,
                weight,
                bias_sizes=[len(weight)],
                stride=(1, stride),
                padding=(0, padding),
                dilation=(1, 1),
                transposed=False,
                output_padding=(0, 0),
                groups=1,
                output_mask=wanted,
            )

        of_x, _, _ = gradients(as_image(gradient), as_image(x), padding, [True, False, False])
        lines = -(-len(gradient) // LINE)
        input_width = (LINE - 1) * stride + weight.shape[-1]
        inputs = _lines(x, lines, step=LINE * stride, width=input_width, padding=padding)
        outputs = _lines(gradient, lines, step=LINE, width=LINE, padding=0)
        has_bias = context.needs_input_grad[2]
        _, of_weight, of_bias = gradients(outputs, inputs, 0, [False, True, has_bias])
        return from_image(of_x), of_weight[:, :, 0], of_bias, None, None


def _lines(x: Tensor, lines: int, step: int, width: int, padding: int) -> Tensor:
    """Cut frames into images, [lines, channels, 1, width], with zeros before and after them."""
    if step == width and len(x) == lines * width:
        return x.reshape(lines, 1, width, -1).permute(0, 3, 1, 2)
    indices = (torch.arange(lines)[:, None] * step + torch.arange(width) - padding).flatten()
    inside = indices.clamp(0, len(x) - 1)
    cut = x.index_select(0, inside).index_fill_(0, (indices != inside).nonzero()[:, 0], 0)
    return cut.view(lines, 1, width, -1).permute(0, 3, 1, 2)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply a linear layer, by oneDNN where it can.

    On AMD's processors, torch's usual product runs at under half the rate of oneDNN's.
    """
    in_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if HAS_ONEDNN and x.is_cpu and in_float32 and len(x) > 1 and not torch.compiler.is_compiling():
        return F.linear(x.to_mkldnn(), weight, bias).to_dense()
    return F.linear(x, weight, bias)


def _batch_norm(x: Tensor, weights: Tensor, norm: nn.BatchNorm1d) -> Tensor:
    """Apply batch norm in training, and update its running statistics.

    Each frame counts once for every position that it stands for in the padded batch.
    """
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
    """Weighted batch norm with a written-out gradient, which takes half of autograd's passes."""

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
