"""k-max pooling: each channel's k largest values, in their original order.

Ties are common after ReLU and over padding, and `torch.topk` breaks them in no stated way.
Here the earliest position wins, which is what lets the fast path leave padding out.

Rows of different lengths through networks that want a rectangle.

A row of weights for each word or hash. A step touches few rows, and costs only those.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.errors import require
from textray.models import base
from textray.models.base import VocabularySpec, within
from textray.text.ragged import PADDING, Ragged

FEW = 8


def kmax(x: Tensor, k: int) -> Tensor:  # [batch, channels, time] -> [batch, channels, k]
    return x.gather(-1, kmax_positions(x.detach(), k))


def kmax_positions(x: Tensor, k: int) -> Tensor:
    """Where each channel's k largest values are, from first to last."""
    if torch.onnx.is_in_onnx_export():  # where TopK does promise that the earliest wins
        return x.topk(k).indices.sort().values
    if k > FEW:
        return x.argsort(dim=-1, descending=True, stable=True)[..., :k].sort().values
    found: list[Tensor] = []
    for position in (_by_masking if torch.compiler.is_compiling() else _by_pooling)(x, k):
        for i, other in enumerate(found):  # an insertion sort, on all channels at once
            found[i], position = other.minimum(position), other.maximum(position)
        found.append(position)
    return torch.stack(found, dim=-1).long()


def _by_pooling(x: Tensor, k: int) -> list[Tensor]:
    """Take the first maximum k times. Max pooling does that for many channels at once."""
    left, positions = x[:, :, None].clone(memory_format=torch.channels_last), []
    for _ in range(k):
        _, position = F.max_pool2d(left, (1, x.shape[-1]), return_indices=True)
        left.scatter_(-1, position, -torch.inf)
        positions.append(position[:, :, 0, 0].int())
    return positions


def _by_masking(x: Tensor, k: int) -> list[Tensor]:
    """The same, in a form that the compiler can fuse, since it writes nothing between rounds."""
    time, positions = torch.arange(x.shape[-1], device=x.device), []
    for _ in range(k):
        position = x.argmax(dim=-1)
        x = x.masked_fill(time == position[..., None], -torch.inf)
        positions.append(position.int())
    return positions


def kmax_within(x: Tensor, lengths: Tensor, k: int | Tensor) -> Tensor:
    """Of each row's first `lengths` positions, with a `k` for all or for each. Zeros follow."""
    most = k if isinstance(k, int) else int(k.max())
    x = F.pad(x, (0, max(most - x.shape[-1], 0)))
    time = torch.arange(x.shape[-1], device=x.device)
    x = x.masked_fill(time >= lengths[:, None, None], torch.finfo(x.dtype).min)
    spare = time[:most] >= lengths.clamp(max=k)[:, None, None]
    if isinstance(k, int):
        return kmax(x, k).masked_fill(spare, 0)
    best = x.detach().argsort(dim=-1, descending=True, stable=True)[..., :most]
    return x.gather(-1, best.masked_fill(spare, len(time) - 1).sort().values).masked_fill(spare, 0)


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


MAX_WEIGHTS = 2**29
RANDOM_STD, PRETRAINED_STD = 0.05, 0.25


def check_size(rows: int, width: int) -> None:
    require(
        rows * width <= MAX_WEIGHTS,
        f"A table of {rows:,} x {width:,} weights is above the limit of {MAX_WEIGHTS:,}. "
        "Lower vocabulary, buckets or memory.",
    )


class WeightTable(nn.Embedding):
    """It starts at zero. `rate` and `damping` are for its optimiser, `RowAdagrad`."""

    def __init__(self, rows: int, width: int, rate: float = 1, damping: float = 1) -> None:
        check_size(rows, width)
        super().__init__(rows, width, sparse=True, _weight=torch.zeros(rows, width))
        self.rate, self.damping = rate, damping


def divide(network: nn.Module) -> tuple[list[WeightTable], list[nn.Parameter]]:
    """What it trains: its tables, and all its other weights."""
    tables = [m for m in network.modules() if isinstance(m, WeightTable) and m.weight.requires_grad]
    theirs = {table.weight for table in tables}
    return tables, [w for w in network.parameters() if w.requires_grad and w not in theirs]


class WordVectors(WeightTable):
    def __init__(self, words: int, dimensions: int) -> None:
        super().__init__(words, dimensions, rate=30, damping=1e-3)
        self.padding_idx = PADDING
        self.weight.data[1:].normal_(std=RANDOM_STD)

    def adopt(self, vectors: Tensor) -> None:
        """Scaled, so that one recipe suits any file. A word that has no vector is all zeros."""
        known = vectors.any(dim=1)
        self.weight.data[known] = (
            vectors[known] * PRETRAINED_STD / vectors[known].square().mean().sqrt()
        )


@dataclass(frozen=True)
class WordSettings(base.ModelSettings):
    vocabulary: int = within(1, 2_000_000, 50_000)
    min_count: int = within(1, 1_000_000, 2)
    dimensions: int = within(2, 1024, 300)  # unless a file of vectors says
    vectors: str | None = None

    def _vocabulary_spec(self, pretrained: bool, sentences: bool = False) -> VocabularySpec:
        size, least, dimensions = self.vocabulary, self.min_count, self.dimensions
        if not pretrained:
            return VocabularySpec(size, least, 1, sentences, dimensions)
        return VocabularySpec(size, least, 1, sentences, dimensions, "word2vec", self.vectors)


class WordNetwork(base.Network):
    words: WordVectors

    def adopt(self, pretrained: dict[str, Tensor]) -> None:
        self.words.adopt(pretrained["vectors"])
