"""One optimiser step, on one worker or on many."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from textray import models
from textray.corpus.examples import Examples
from textray.inference.devices import rank_and_workers
from textray.models.base import Network
from textray.models.kernels import Kernels
from textray.models.tables import divide
from textray.models.transfer import send
from textray.stored import under
from textray.training import memory, optimisers
from textray.training.schedule import Schedule

MAX_GRADIENT_NORM = 1.0


class Learner:
    def __init__(
        self,
        family: str,
        network: Network,
        schedule: Schedule,
        class_weights: np.ndarray,
        half: torch.dtype | None = None,
        sample: Examples | None = None,
    ) -> None:
        """With a `sample` of the rows, a batch that would not fit in memory is taken in pieces."""
        self.network, self.schedule, self.half = network, schedule, half
        self.rank, self.workers = rank_and_workers()
        weight = next(filter(Tensor.is_floating_point, network.parameters()))
        self.device = weight.device
        self.class_weights, self.dtype = class_weights, weight.dtype
        self.optimisers = optimisers.for_recipe(network, schedule)
        self.scaler = torch.GradScaler(self.device.type, enabled=half == torch.float16)

        # A table needs no clipping, as its optimiser bounds each row's step.
        tables, self.clipped = divide(network)
        for table in tables:
            table.sparse = self.device.type == "cpu"  # NCCL sums no sparse gradients

        self.fast = models.family(family).fast(network, Kernels())
        self.at_once = -(-schedule.batch_size // self.workers)
        if sample:
            self.at_once = memory.rows_that_fit(self._backward, network, sample, self.at_once)
        self.unshared: Callable[[], AbstractContextManager[None]] = nullcontext
        if self.workers > 1:
            self.fast = DistributedDataParallel(self.fast, gradient_as_bucket_view=True)
            self.unshared = self.fast.no_sync

    def step(self, batch: Examples, step: int, lr: float | None = None) -> Tensor:
        """Learn from this worker's share of the global batch, and return that share's loss."""
        pieces = -(-len(range(self.rank, len(batch), self.workers)) // self.at_once)
        hands = self.workers * pieces
        *earlier, last = (batch.share(i, hands) for i in range(self.rank, hands, self.workers))
        # DDP averages over workers. Scaled so, that is the weighted mean over the global batch.
        whole = self.class_weights[batch.labels].sum() / self.workers

        self._seed_dropout(step)
        with self.unshared():
            losses = [self._backward(piece, whole) for piece in earlier]
        loss = sum(losses, self._backward(last, whole))
        self.update(self.schedule.rate(step) if lr is None else lr)
        return loss

    def _backward(self, rows: Examples, whole: float = 1) -> Tensor:
        labels = send(rows.labels.astype(np.int64), self.device)
        shares = send(self.class_weights[rows.labels] / whole, self.device).to(self.dtype)
        self.fast.train()
        with torch.autocast(self.device.type, self.half, enabled=self.half is not None):
            losses = self.network.losses(self.fast(rows.ids), labels, self.schedule.label_smoothing)
        loss = (losses * shares).sum()
        self.scaler.scale(loss).backward()
        return loss.detach()

    def update(self, lr: float) -> None:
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
                group["lr"] = lr * group.get("scale", 1)
            self.scaler.step(optimiser)
        self.scaler.update()
        self.network.zero_grad()

    def state(self) -> dict[str, Tensor]:
        """All that the next step depends on, beside its number."""
        state = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        for i, optimiser in enumerate(self.optimisers):
            for weight, slots in optimiser.state_dict()["state"].items():
                state |= {f"optimiser/{i}/{weight}/{slot}": v for slot, v in slots.items()}
        scaler = self.scaler.state_dict()
        return state | {f"scaler/{name}": torch.tensor(value) for name, value in scaler.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.network.load_state_dict(under("network/", state))
        for i, optimiser in enumerate(self.optimisers):
            slots: dict[int, dict[str, Tensor]] = {}
            for key, value in under(f"optimiser/{i}/", state).items():
                weight, slot = key.split("/")
                slots.setdefault(int(weight), {})[slot] = value
            optimiser.load_state_dict(optimiser.state_dict() | {"state": slots})
        if scaler := under("scaler/", state):
            self.scaler.load_state_dict({name: value.item() for name, value in scaler.items()})

    def _seed_dropout(self, step: int) -> None:
        """Each worker draws its own, afresh at each step, so there is no random state to save."""
        seed = np.random.SeedSequence([self.schedule.seed, 4, step, self.rank]).generate_state(1)
        generator = torch.default_generator
        if self.device.type == "cuda":
            generator = torch.cuda.default_generators[self.device.index]
        generator.manual_seed(int(seed[0]))

    def pool_statistics(self) -> None:
        """Average batch norm's running statistics, so that all workers hold one model."""
        if self.workers > 1:
            for buffer in filter(Tensor.is_floating_point, self.network.buffers()):
                dist.all_reduce(buffer.div_(self.workers))

    def gather(self, mine: Any) -> list[Any]:
        everyone = [mine] * self.workers
        if self.workers > 1:
            dist.all_gather_object(everyone, mine)
        return everyone
