"""Muon (Jordan et al., 2024) for convolution kernels.

It steps along the momentum with all singular values set near 1, so that rare n-grams are learned
as fast as common ones. torch's own takes only matrices, and works in bf16 on any processor,
which is very slow on those that must emulate it.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from textray.inference.devices import has_bf16, rank_and_workers

MOMENTUM = 0.95
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
ADAM_RMS = 0.2  # updates are scaled to AdamW's usual size, so that both take like rates


class Muon(torch.optim.Optimizer):
    # So `GradScaler` leaves `found_inf` here, on the device, and does not wait to read it.
    _step_supports_amp_scaling = True
    found_inf: Tensor

    def __init__(self, kernels: Sequence[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Workers hold the same gradients, so each works out some updates and sends them round.

        All keep every momentum, which costs little, so that any one of them can save the state.
        """
        [group] = self.param_groups
        rank, workers = rank_and_workers()
        sound: Tensor | float = 1.0
        if hasattr(self, "found_inf"):
            sound = (self.found_inf == 0).float()
            for kernel in group["params"]:
                kernel.grad.masked_fill_(self.found_inf > 0, 0)
        for kernel in group["params"]:
            if "momentum" not in self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            self.state[kernel]["momentum"].lerp_(kernel.grad, (1 - MOMENTUM) * sound)
        updates = [
            self._update(kernel) if i % workers == rank else torch.empty_like(kernel)
            for i, kernel in enumerate(group["params"])
        ]
        for i, (kernel, update) in enumerate(zip(group["params"], updates, strict=True)):
            if workers > 1:
                dist.broadcast(update, i % workers)
            kernel.sub_(update.add_(kernel, alpha=group["weight_decay"]).mul_(group["lr"] * sound))

    def _update(self, kernel: Tensor) -> Tensor:
        assert kernel.grad is not None
        momentum = self.state[kernel]["momentum"]
        matrix = _orthogonalise(kernel.grad.lerp(momentum, MOMENTUM).flatten(1))
        scale = ADAM_RMS * math.sqrt(max(matrix.shape))
        return matrix.to(kernel.dtype).contiguous().view_as(kernel).mul_(scale)


def _orthogonalise(x: Tensor) -> Tensor:
    if len(x) > x.shape[1]:
        return _orthogonalise(x.T).T
    x = x / x.norm().clamp(min=1e-7)
    if x.dtype == torch.float32 and has_bf16(x.device):
        x = x.bfloat16()
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
