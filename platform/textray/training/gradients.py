"""Where a network's gradients lie, and how workers sum them."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor


class Gradients:
    """With `flat`, the dense ones are views of one buffer.

    Then one all-reduce sums them, and every CUDA graph finds them at the same addresses. One worker
    on a CPU needs neither, and saves a few passes over the weights without.
    """

    def __init__(self, dense: Sequence[Tensor], sparse: Sequence[Tensor], flat: bool) -> None:
        self.loose: Sequence[Tensor] = sparse if flat else [*dense, *sparse]
        self.buffer: Tensor | None = None
        if flat and dense:
            sizes = [weight.numel() for weight in dense]
            self.buffer = dense[0].new_zeros(sum(sizes))
            for weight, part in zip(dense, self.buffer.split(sizes), strict=True):
                weight.grad = part.view_as(weight)

    def sum_over_workers(self, in_bf16: bool) -> None:
        """Gradients that came from bf16 arithmetic lose next to nothing by travelling in it."""
        if self.buffer is not None:
            sent = self.buffer.to(torch.bfloat16) if in_bf16 else self.buffer
            dist.all_reduce(sent)
            self.buffer.copy_(sent)
        for table in self.loose:
            dist.all_reduce(table.grad)

    def clear(self) -> None:
        if self.buffer is not None:
            self.buffer.zero_()
        for weight in self.loose:
            weight.grad = None
