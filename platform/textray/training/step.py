"""One optimiser step, on one worker or on many.

A step has two parts. `prepare` is the host's, and may run ahead on another thread. `learn` is the
device's: the gradients of each piece of the worker's rows, one all-reduce, and the update. A
worker's rows are cut into pieces if they do not fit in memory at once.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from textray import models
from textray.errors import TextrayError
from textray.inference import devices
from textray.inference.devices import NO_MEMORY
from textray.models.base import Network
from textray.models.packed.frames import Kernels
from textray.models.packed.network import PackedNetwork, has_fixed_shapes, pinned, send
from textray.models.packed.strip import Size, Strip, with_filler
from textray.storage.paths import under
from textray.text.ragged import Examples, Ragged
from textray.training import optimisers
from textray.training.batches import Share
from textray.training.schedule import Schedule

MAX_GRADIENT_NORM = 1.0
CPU_ROWS = 256  # at once. A CPU is no faster on more, and gets no second try if memory runs out.

Backward = Callable[[], Tensor]  # adds a piece's gradients to the weights', and returns its loss

COPIES = 3  # of the weights, that the optimisers and the all-reduce have yet to make


@dataclass(frozen=True)
class Way:
    """A way to take a step. All give the same result, and `startup.py` finds the fastest."""

    prepare: Callable[[Examples, np.ndarray], Backward]  # from rows and their weights in the loss
    update: Callable[[], None]


class TrainStep:
    """A network with its optimisers, ready to take steps.

    `half` is the 16-bit type to compute in, if any. With a `sample` of the rows, it finds out how
    many fit in memory, and takes a larger batch in pieces.
    """

    def __init__(
        self,
        family: str,
        network: Network,
        schedule: Schedule,
        class_weights: np.ndarray,
        half: torch.dtype | None = None,
        sample: Examples | None = None,
    ) -> None:
        self.network = network
        self.schedule = schedule
        self.class_weights = class_weights
        self.half = half
        self.rank, self.workers = devices.rank_and_workers()
        weight = next(filter(Tensor.is_floating_point, network.parameters()))
        self.device, self.dtype = weight.device, weight.dtype
        self.synchronise()  # before the memory probe, since NCCL takes its memory at first use

        self.fast = models.family(family).fast(network, Kernels())
        self.can_capture = isinstance(self.fast, PackedNetwork) and has_fixed_shapes(self.device)
        self.optimisers = optimisers.for_recipe(network, schedule)
        self.scaler = torch.GradScaler(self.device.type, enabled=half == torch.float16)
        # With graphs the learning rate is a tensor, since a number would be frozen into them.
        self.rate: Tensor | float = torch.zeros((), device=self.device) if self.can_capture else 0

        # A table needs no clipping, as its optimiser bounds each row's step.
        tables, self.clipped = network.trained_weights()
        for table in tables:
            table.sparse = self.device.type == "cpu"  # NCCL sums no sparse gradients
        sparse = [table.weight for table in tables if table.sparse]
        dense = self.clipped + [table.weight for table in tables if not table.sparse]
        self.gradients = Gradients(dense, sparse, flat=self.can_capture or self.workers > 1)

        self.way = self.packed_way() if self.can_capture else self.direct_way(self.fast, half)
        self.at_once = -(-schedule.batch_size // self.workers)
        if self.device.type == "cpu" and models.family(family).prefers_gpu:
            self.at_once = min(self.at_once, CPU_ROWS)
        if sample:
            self.at_once = rows_that_fit(self._probe, network, sample, self.at_once)

    def step(self, batch: Examples, step: int, lr: float | None = None) -> Tensor:
        """Take a whole step on this worker's share of a batch, and return the loss."""
        return self.learn(self.prepare(Share.of(batch, self.rank, self.workers)), step, lr)

    def prepare(self, share: Share) -> list[Backward]:
        """Do the host's part of a step, and return a backward pass for each piece."""
        whole = self.class_weights[share.batch_labels].sum()
        return [
            self.way.prepare(piece, self.class_weights[piece.labels] / whole)
            for piece in self.pieces(share.rows)
        ]

    def pieces(self, rows: Examples) -> list[Examples]:
        """Cut the rows into even pieces that each fit in memory."""
        count = -(-len(rows) // self.at_once)
        return [rows.share(i, count) for i in range(count)]

    def learn(self, pieces: Sequence[Backward], step: int, lr: float | None = None) -> Tensor:
        """Take the step, and return the batch's loss as far as this worker's rows show it."""
        self._seed_dropout(step)
        loss = torch.stack([backward() for backward in pieces]).sum()
        if self.workers > 1:
            self.gradients.sum_over_workers(in_bf16=self.half == torch.bfloat16)
        self.set_rate(self.schedule.rate(step) if lr is None else lr)
        self.way.update()
        return loss * self.workers

    def direct_way(self, forward: Callable[[Ragged], Tensor], half: torch.dtype | None) -> Way:
        """Return the way to step for a network that takes its ids to the device by itself."""

        def loss(ids: Ragged, *targets: Tensor) -> Tensor:
            with devices.autocast(self.device, half):
                return self._loss(forward(ids), *targets)

        def backward(ids: Ragged, targets: list[Tensor]) -> Tensor:
            return self.backward(loss, ids, *send(targets, self.device))

        def prepare(rows: Examples, loss_weights: np.ndarray) -> Backward:
            return partial(backward, rows.ids, self._targets(rows.labels, loss_weights))

        return Way(prepare, self.update)

    def packed_way(self) -> Way:
        """Return the way to step for a packed network, whose strip the host can make ahead."""

        def backward(tensors: list[Tensor]) -> Tensor:
            return self.backward(self.packed_loss, *send(tensors, self.device))

        def prepare(rows: Examples, loss_weights: np.ndarray) -> Backward:
            return partial(backward, self.pack(rows, loss_weights, self.packed.size_for(rows.ids)))

        return Way(prepare, self.update)

    @property
    def packed(self) -> PackedNetwork[Any]:
        """The packed network, for a family that has one."""
        assert isinstance(self.fast, PackedNetwork)
        return self.fast

    def pack(self, rows: Examples, loss_weights: np.ndarray, size: Size) -> list[Tensor]:
        """Make the inputs of `packed_loss`, on the host. A filler row has no part in the loss."""
        targets = self._targets(with_filler(rows.labels, size), with_filler(loss_weights, size))
        return pinned([*targets, *self.packed.layout.pack(rows.ids, size)], self.device)

    def packed_loss(self, labels: Tensor, loss_weights: Tensor, *strip: Tensor) -> Tensor:
        """Return the loss of a strip."""
        with devices.autocast(self.device, self.half):
            return self._loss(self.packed.logits(Strip(*strip)), labels, loss_weights)

    def backward(self, loss_of: Callable[..., Tensor], *inputs: Any) -> Tensor:
        """Add the gradients of `loss_of(*inputs)` to the weights', and return the loss."""
        self.fast.train()
        loss = loss_of(*inputs)
        self.scaler.scale(loss).backward()
        return loss.detach()

    def set_rate(self, lr: float) -> None:
        """Set the learning rate of the next update."""
        self.rate = self.rate.fill_(lr) if isinstance(self.rate, Tensor) else lr

    def update(self) -> None:
        """Apply the gradients, and clear them."""
        for optimiser in self.optimisers:
            self.scaler.unscale_(optimiser)
        if not self.schedule.paper:
            norm = nn.utils.get_total_norm([w.grad for w in self.clipped if w.grad is not None])
            # An fp16 overflow skips one optimiser's step, and must not spread NaN to the other's.
            nn.utils.clip_grads_with_norm_(
                self.clipped, MAX_GRADIENT_NORM, norm.nan_to_num(torch.inf)
            )
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self.rate * group.get("scale", 1)
            self.scaler.step(optimiser)
        self.scaler.update()
        self.gradients.clear()

    def synchronise(self) -> None:
        """Give every worker the first one's network.

        Each keeps batch norm's statistics for its own rows, and cards of different kinds round an
        update differently.
        """
        if self.workers > 1:
            for tensor in self.network.state_dict().values():
                dist.broadcast(tensor, 0)

    def state(self) -> dict[str, Tensor]:
        """Return all that the next step depends on, beside its number."""
        state = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        for i, optimiser in enumerate(self.optimisers):
            for weight, slots in optimiser.state_dict()["state"].items():
                state |= {f"optimiser/{i}/{weight}/{slot}": v for slot, v in slots.items()}
        scaler = self.scaler.state_dict()
        return state | {f"scaler/{name}": torch.tensor(value) for name, value in scaler.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        """Load a checkpoint. The optimisers get new tensors, so no graph may be recorded yet."""
        self.network.load_state_dict(under("network/", state))
        for i, optimiser in enumerate(self.optimisers):
            slots: dict[int, dict[str, Tensor]] = {}
            for key, value in under(f"optimiser/{i}/", state).items():
                weight, slot = key.split("/")
                slots.setdefault(int(weight), {})[slot] = value
            optimiser.load_state_dict(optimiser.state_dict() | {"state": slots})
        self._restore_scaler(state)

    def snapshot(self) -> dict[str, Tensor]:
        """Return a copy of the state on the host, for `roll_back`."""
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.state().items()}

    def roll_back(self, snapshot: dict[str, Tensor]) -> None:
        """Go back to a snapshot, in place. An optimiser's slot that it lacks began as zeros."""
        for name, tensor in self.state().items():
            tensor.copy_(snapshot.get(name, tensor.new_zeros(())))
        if self.scaler.is_enabled():  # it may be half-way through an update that failed
            self.scaler.scale(torch.ones((), device=self.device))
            self.scaler.update(new_scale=1.0)
        self._restore_scaler(snapshot)
        self.gradients.clear()

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Undo whatever steps are taken meanwhile."""
        before = self.snapshot()
        try:
            yield
        finally:
            self.roll_back(before)

    def _restore_scaler(self, state: dict[str, Tensor]) -> None:
        scaler = under("scaler/", state)
        if scaler:
            self.scaler.load_state_dict({name: value.item() for name, value in scaler.items()})

    def _targets(self, labels: np.ndarray, loss_weights: np.ndarray) -> list[Tensor]:
        return [
            torch.from_numpy(labels.astype(np.int64)),
            torch.from_numpy(loss_weights).to(self.dtype),
        ]

    def _loss(self, logits: Tensor, labels: Tensor, loss_weights: Tensor) -> Tensor:
        losses = self.network.losses(logits, labels, self.schedule.label_smoothing)
        return (losses * loss_weights).sum()

    def _probe(self, rows: Examples) -> None:
        """Do the most that these rows may be put through, which includes the start-up check."""
        ways = [self.way]
        if self.can_capture:
            ways.append(self.direct_way(self.packed.plain_logits, half=None))
        try:
            for way in ways:
                way.prepare(rows, np.zeros(len(rows)))()
        finally:
            self.gradients.clear()

    def _seed_dropout(self, step: int) -> None:
        """Each worker draws its own, afresh at each step, so there is no random state to save."""
        seed = np.random.SeedSequence([self.schedule.seed, 4, step, self.rank]).generate_state(1)
        generator = torch.default_generator
        if self.device.type == "cuda":
            generator = torch.cuda.default_generators[self.device.index]
        generator.manual_seed(int(seed[0]))


class Gradients:
    """Where a network's gradients lie, and how workers sum them.

    With `flat`, the dense ones are views of one buffer. Then one all-reduce sums them, and every
    CUDA graph finds them at the same addresses. One worker on a CPU needs neither, and saves a few
    passes over the weights without.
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
        """Replace each gradient by its sum over all workers.

        Gradients that came from bf16 arithmetic lose next to nothing by travelling in it.
        """
        if self.buffer is not None:
            sent = self.buffer.to(torch.bfloat16) if in_bf16 else self.buffer
            dist.all_reduce(sent)
            self.buffer.copy_(sent)
        for table in self.loose:
            assert table.grad is not None
            dist.all_reduce(table.grad)

    def clear(self) -> None:
        """Zero the buffer, and drop the gradients that are not in it."""
        if self.buffer is not None:
            self.buffer.zero_()
        for weight in self.loose:
            weight.grad = None


def rows_that_fit(
    backward: Callable[[Examples], object], network: nn.Module, sample: Examples, rows: int
) -> int:
    """Return how many rows a GPU can learn from at once, and leave the network as it was.

    It halves `rows` until so many copies of the longest one fit. This is done before training
    starts, because workers cannot go on from a step that failed half-way.
    """
    statistics = [buffer.clone() for buffer in network.buffers()]
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    while True:
        try:
            _reserved = [torch.empty_like(weight) for weight in trained * COPIES]
            backward(longest_rows(sample, rows))
            return rows
        except torch.OutOfMemoryError as error:
            if rows == 1:
                raise TextrayError(NO_MEMORY) from error
            rows = -(-rows // 2)
        finally:
            _reserved = []
            for buffer, before in zip(network.buffers(), statistics, strict=True):
                buffer.copy_(before)
            torch.cuda.empty_cache()  # NCCL and the graphs cannot use what torch keeps in hand


def longest_rows(sample: Examples, rows: int) -> Examples:
    """Return so many copies of the sample's longest row."""
    return sample.take(np.full(rows, sample.ids.lengths.argmax()))
