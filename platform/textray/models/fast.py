"""What the two fast networks share: ragged ids in, and on a GPU a few shapes to compile for."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from textray.models.base import CharacterNetwork
from textray.models.kernels import Kernels
from textray.models.layout import Layout
from textray.models.packed import Packed
from textray.models.transfer import send
from textray.text.ragged import PADDING, Ragged

N = TypeVar("N", bound=CharacterNetwork)

EXACT_SIZES = {"cpu"}  # the devices that lose nothing by a new shape, or by being asked for a count
EAGER_BATCHES = 1000  # of one shape, before it is compiled: a small job would not earn that back


class Fast(nn.Module, Generic[N]):
    def __init__(self, plain: N, kernels: Kernels) -> None:
        super().__init__()
        self.plain, self.kernels = plain, kernels
        self.shapes = Counter[tuple[int, int]]()

    def logits(self, ids: Packed) -> Tensor:
        raise NotImplementedError

    @property
    def bucketed(self) -> bool:
        return self.plain.table.device.type not in EXACT_SIZES

    def forward(self, ids: Ragged) -> Tensor:
        device, count = self.plain.table.device, len(ids.values)
        room = bucket(count) if self.bucketed else None
        values = np.pad(ids.values, (1, (room or count) - count), constant_values=PADDING)
        inputs = send(values, device), send(ids.lengths.astype(np.int32), device), room
        if room is not None:
            self.shapes[len(ids), room] += 1
            if self.shapes[len(ids), room] > EAGER_BATCHES:
                return self._compiled(*inputs)
        return self._run(*inputs)

    def _run(self, values: Tensor, lengths: Tensor, room: int | None) -> Tensor:
        return self.logits(Packed(values.int(), Layout.of(self.plain.length, 1, lengths, room)))

    @cached_property
    def _compiled(self) -> Callable[[Tensor, Tensor, int | None], Tensor]:
        """Where there is no compiler, torch logs that and goes on without."""
        compiled = torch.compile(self._run, dynamic=False)
        return torch._dynamo.config.patch(suppress_errors=True)(compiled)


def bucket(ids: int) -> int:
    """Room for them, in one of four sizes between each power of two and the next."""
    step = 1 << max(ids.bit_length() - 3, 0)
    return -(-ids // step) * step
