"""Rows of different lengths through networks that want a rectangle."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.text.ragged import Ragged

SHORT = 32  # rows up to this length share a group
GROUP_POSITIONS = 2**14
LONGEST_SENTENCE = 64  # words; a longer one is read as several

# [rows, time, ...] with anything past each row's length, and those lengths -> [rows, features]
Reader = Callable[[Tensor, Tensor], Tensor]


def each_row(
    read: Reader, ids: Ragged, device: torch.device, most: int = GROUP_POSITIONS
) -> Tensor:
    """Rows are padded in groups, within which the longest is at most twice the shortest."""
    order = np.argsort(ids.lengths, kind="stable")
    lengths = ids.lengths[order]
    steps = np.diff(np.ceil(np.log2(lengths.clip(min=SHORT)))) + np.diff(lengths.cumsum() // most)
    results = []
    for group in map(ids.take, np.split(order, np.flatnonzero(steps) + 1)):
        padded = group.padded(group.lengths.max(initial=1))
        results.append(read(*(torch.from_numpy(x).to(device) for x in (padded, group.lengths))))
    return torch.cat(results)[torch.from_numpy(np.argsort(order)).to(device)]


def each_document(read: Reader, sentences: Tensor, documents: np.ndarray) -> Tensor:
    """`documents` says where each starts among the sentences' vectors."""
    vectors = F.pad(sentences, (0, 0, 1, 0))
    numbers = Ragged(np.arange(1, len(vectors)), documents)
    return each_row(lambda x, n: read(F.embedding(x, vectors), n), numbers, vectors.device)


def filled(lengths: Tensor, time: int) -> Tensor:  # [rows, time]
    return torch.arange(time, device=lengths.device) < lengths[:, None]


def mean(x: Tensor, lengths: Tensor) -> Tensor:  # [rows, time, features] -> [rows, features]
    return (x * filled(lengths, x.shape[1])[..., None]).sum(dim=1) / lengths.clamp(min=1)[:, None]


def last(x: Tensor, lengths: Tensor) -> Tensor:  # the same
    return (x * filled(lengths, x.shape[1] + 1).diff()[..., None]).sum(dim=1)


class BothWays(nn.Module):
    """A bidirectional layer. On a CPU, torch's packed one takes time squared to go backward."""

    def __init__(self, cell: type[nn.GRU | nn.LSTM], inputs: int, units: int) -> None:
        super().__init__()
        self.ahead = cell(inputs, units, batch_first=True)
        self.back = cell(inputs, units, batch_first=True)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Each direction's states, in the order of the text."""
        time = torch.arange(x.shape[1], device=x.device)
        mirror = torch.where(time < lengths[:, None], lengths[:, None] - 1 - time, time)[..., None]
        back = self.back(x.gather(1, mirror.expand_as(x)))[0]
        return self.ahead(x)[0], back.gather(1, mirror.expand_as(back))
