"""The optimisers of each recipe, and the two that torch lacks: `RowAdagrad` and `Muon`.

A network says which weights take which optimiser, in `Network.parameter_groups`. A group's `scale`
is its learning rate as a multiple of the schedule's.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import SGD, AdamW, Optimizer

from textray.inference.devices import all_have_bf16, rank_and_workers
from textray.models.base import Network, OptimiserName, ParameterGroup
from textray.models.packed.network import has_fixed_shapes
from textray.training.schedule import Schedule

MOMENTUM = 0.9
BETAS = MOMENTUM, 0.99

MUON_MOMENTUM = 0.95
NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # the coefficients of each iteration
ITERATIONS = 5
ADAM_RMS = 0.2  # updates are scaled to AdamW's usual size, so that both take like rates
SPARE_WORK = 2**32  # multiplications that padding may add to a stack's product, on a GPU


def for_recipe(network: Network, schedule: Schedule) -> list[Optimizer]:
    """Build the network's optimisers, in the order in which its groups first name them."""
    if schedule.paper:
        return [_for_the_papers(network, schedule.weight_decay)]
    groups: dict[OptimiserName, list[ParameterGroup]] = {}
    for group in network.parameter_groups(schedule.weight_decay):
        groups.setdefault(group.optimiser, []).append(group)
    return [_build(name, its_groups, schedule.batch_size) for name, its_groups in groups.items()]


class RowAdagrad(torch.optim.Optimizer):
    """Adagrad with one accumulator for each row of a table.

    A row that a batch does not touch stays as it is. So a step costs what the batch holds, however
    large the table, and a sparse gradient gives what the dense one would. Below a group's `floor`,
    gradients count in proportion, as in SGD.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            [table] = group["params"]
            if "squares" not in self.state[table]:
                self.state[table]["squares"] = table.new_zeros(len(table), 1)
            squares = self.state[table]["squares"]
            gradient = table.grad.coalesce() if table.grad.is_sparse else table.grad.to_sparse(1)
            rows = gradient.indices()[0]
            values = gradient.values()

            new = values.square().mean(dim=1, keepdim=True)
            sums = squares.index_select(0, rows) + new
            squares.index_copy_(0, rows, sums)
            weights = table.index_select(0, rows)
            update = values * (sums + group["floor"] ** 2).rsqrt()
            if group["weight_decay"]:
                update += group["weight_decay"] * weights * (new > 0)
            table.index_copy_(0, rows, weights.sub_(update, alpha=group["lr"]))


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024) for convolution kernels.

    It steps along the momentum with all singular values set near 1, so that rare n-grams are
    learned as fast as common ones. torch's own takes only matrices, one at a time, and works in
    bf16 on any processor, which is very slow on those that must emulate it.
    """

    # So `GradScaler` leaves `found_inf` here, on the device, and does not wait to read it.
    _step_supports_amp_scaling = True
    found_inf: Tensor

    def __init__(self, kernels: Sequence[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})
        self.on_gpu = has_fixed_shapes(kernels[0].device)
        self.in_bf16 = all_have_bf16(kernels[0].device) and kernels[0].dtype == torch.float32
        self.stacks = _stacks(kernels, SPARE_WORK if self.on_gpu else 0)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        kernels, lr = group["params"], group["lr"]
        if hasattr(self, "found_inf"):
            overflowed = self.found_inf.reshape(()) > 0
            lr = lr * ~overflowed
            for kernel in kernels:
                kernel.grad.masked_fill_(overflowed, 0)
        for kernel in kernels:
            if "momentum" not in self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
        gradients = [kernel.grad for kernel in kernels]
        momenta = [self.state[kernel]["momentum"] for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
        ahead = torch._foreach_lerp(gradients, momenta, MUON_MOMENTUM)

        torch._foreach_mul_(kernels, 1 - lr * group["weight_decay"])
        updates = self._updates(dict(zip(kernels, ahead, strict=True)))
        for stack, update in zip(self.stacks, updates, strict=True):
            torch._foreach_sub_(stack.kernels, stack.views(update.mul_(stack.scales * lr)))

    def _updates(self, directions: dict[Tensor, Tensor]) -> list[Tensor]:
        """Return each stack's orthogonalised update.

        Workers hold the same gradients. CPUs share the work out; a GPU is quicker alone.
        """
        rank, workers = (0, 1) if self.on_gpu else rank_and_workers()
        updates = []
        for number, stack in enumerate(self.stacks):
            matrices = stack.scales.new_zeros(stack.shape)
            if number % workers == rank:
                torch._foreach_copy_(stack.views(matrices), [directions[k] for k in stack.kernels])
                matrices.copy_(_orthogonalise(matrices, self.in_bf16))
            updates.append(matrices)
        if workers > 1:
            for number, update in enumerate(updates):
                dist.broadcast(update, number % workers)
        return updates


def _for_the_papers(network: Network, decay: float) -> Optimizer:
    # Crepe decays outside the momentum buffer. Inside it, a decay counts 1 / (1 - m) times.
    sgd = SGD(
        network.parameters(),
        lr=0,
        momentum=MOMENTUM,
        weight_decay=decay * (1 - MOMENTUM),
        fused=True,
    )
    for weight in network.parameters():  # or an fp16 overflow in the first step leaves it unset
        sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return sgd


def _build(name: OptimiserName, groups: list[ParameterGroup], batch_size: int) -> Optimizer:
    options: list[dict[str, Any]] = [
        {"params": group.parameters, "scale": group.scale, "weight_decay": group.weight_decay}
        for group in groups
    ]
    if name == "adamw":
        return AdamW(options, betas=BETAS, fused=True)
    if name == "row_adagrad":
        for group, its_options in zip(groups, options, strict=True):
            its_options["floor"] = group.damping / batch_size  # as the loss is a mean
        return RowAdagrad(options)
    [group] = groups
    muon = Muon(group.parameters, lr=0, weight_decay=group.weight_decay)
    muon.param_groups[0]["scale"] = group.scale
    return muon


class _Stack:
    """Kernels as matrices of one shape. The zeros that pad them stay zeros, and change nothing."""

    def __init__(self, kernels: list[Tensor]) -> None:
        self.kernels = kernels
        self.shape = (len(kernels), *_common_shape(kernels))
        scales = [ADAM_RMS * math.sqrt(max(_common_shape([kernel]))) for kernel in kernels]
        self.scales = kernels[0].new_tensor(scales)[:, None, None]

    def views(self, matrices: Tensor) -> list[Tensor]:
        """Return each kernel's part of the stack, in its own shape."""
        return [
            matrix[: len(kernel), : math.prod(kernel.shape[1:])].unflatten(1, kernel.shape[1:])
            for matrix, kernel in zip(matrices, self.kernels, strict=True)
        ]


def _stacks(kernels: Sequence[Tensor], spare_work: int) -> list[_Stack]:
    """Stack the kernels, the largest first, as long as their padding adds only so much work."""
    groups: list[list[Tensor]] = []
    for kernel in sorted(kernels, key=lambda kernel: _work([kernel]), reverse=True):
        joined = [*groups[-1], kernel] if groups else []
        if joined and _work(joined) - sum(_work([each]) for each in joined) <= spare_work:
            groups[-1] = joined
        else:
            groups.append([kernel])
    return [_Stack(group) for group in groups]


def _common_shape(kernels: Sequence[Tensor]) -> tuple[int, int]:
    return max(map(len, kernels)), max(math.prod(kernel.shape[1:]) for kernel in kernels)


def _work(kernels: Sequence[Tensor]) -> int:
    """Count the multiplications in one product of the kernels' stack with its transpose."""
    rows, columns = _common_shape(kernels)
    return len(kernels) * rows * columns * min(rows, columns)


def _orthogonalise(x: Tensor, in_bf16: bool) -> Tensor:  # [matrices, rows, columns]
    if x.shape[1] > x.shape[2]:
        return _orthogonalise(x.mT, in_bf16).mT
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    if in_bf16:
        x = x.bfloat16()
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
