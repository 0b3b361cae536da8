"""Layers that several families share: k-max pooling, padding for ragged rows, and word vectors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models import base
from textray.models.base import VocabularySpec, WeightTable, within
from textray.text.ragged import PADDING, Ragged

FEW = 8  # up to this k, taking the maximum k times is quicker than sorting

SHORT = 32  # rows up to this length share a group
GROUP_POSITIONS = 2**14  # about the most ids in one padded group
LONGEST_SENTENCE = 64  # words; a longer one is read as several

# [rows, time, ...] with anything past each row's length, and those lengths -> [rows, features]
Reader = Callable[[Tensor, Tensor], Tensor]

RANDOM_STD, PRETRAINED_STD = 0.05, 0.25  # of word vectors


def kmax(x: Tensor, k: int) -> Tensor:  # [batch, channels, time] -> [batch, channels, k]
    """Return each channel's k largest values, in their original order.

    Ties are common after ReLU and over padding, and `torch.topk` breaks them in no stated way. Here
    the earliest position wins, which is what lets the packed path leave padding out.
    """
    return x.gather(-1, kmax_positions(x.detach(), k))


def kmax_positions(x: Tensor, k: int) -> Tensor:
    """Return the positions of each channel's k largest values, from first to last."""
    if torch.onnx.is_in_onnx_export():  # where TopK does promise that the earliest wins
        return x.topk(k).indices.sort().values
    if k > FEW:
        return x.argsort(dim=-1, descending=True, stable=True)[..., :k].sort().values
    found: list[Tensor] = []
    find_largest = _by_masking if torch.compiler.is_compiling() else _by_pooling
    for position in find_largest(x, k):
        for i, other in enumerate(found):  # an insertion sort, on all channels at once
            found[i], position = other.minimum(position), other.maximum(position)
        found.append(position)
    return torch.stack(found, dim=-1).long()


def kmax_within(x: Tensor, lengths: Tensor, k: int | Tensor) -> Tensor:
    """Apply k-max pooling to each row's first `lengths` positions.

    `k` is one number for all rows, or one for each. A row with fewer values ends in zeros.
    """
    most = k if isinstance(k, int) else int(k.max())
    x = F.pad(x, (0, max(most - x.shape[-1], 0)))
    time = torch.arange(x.shape[-1], device=x.device)
    x = x.masked_fill(time >= lengths[:, None, None], torch.finfo(x.dtype).min)
    spare = time[:most] >= lengths.clamp(max=k)[:, None, None]
    if isinstance(k, int):
        return kmax(x, k).masked_fill(spare, 0)
    best = x.detach().argsort(dim=-1, descending=True, stable=True)[..., :most]
    in_order = best.masked_fill(spare, len(time) - 1).sort().values
    return x.gather(-1, in_order).masked_fill(spare, 0)


def each_row(
    read: Reader, ids: Ragged, device: torch.device, most: int = GROUP_POSITIONS
) -> Tensor:
    """Run `read` on rows of different lengths, and return its results in the rows' order.

    Rows are padded in groups, within which the longest is at most twice the shortest.
    """
    order = np.argsort(ids.lengths, kind="stable")
    lengths = ids.lengths[order]
    length_doubles = np.diff(np.ceil(np.log2(lengths.clip(min=SHORT))))
    group_is_full = np.diff(lengths.cumsum() // most)
    group_starts = np.flatnonzero(length_doubles + group_is_full) + 1
    results = []
    for group in map(ids.take, np.split(order, group_starts)):
        padded = torch.from_numpy(group.padded(group.lengths.max(initial=1))).to(device)
        results.append(read(padded, torch.from_numpy(group.lengths).to(device)))
    return torch.cat(results)[torch.from_numpy(np.argsort(order)).to(device)]


def each_document(read: Reader, sentences: Tensor, documents: np.ndarray) -> Tensor:
    """Run `read` on each document's sentence vectors.

    `documents` says where each document starts among the sentences.
    """
    vectors = F.pad(sentences, (0, 0, 1, 0))
    numbers = Ragged(np.arange(1, len(vectors)), documents)
    return each_row(lambda x, n: read(F.embedding(x, vectors), n), numbers, vectors.device)


def length_mask(lengths: Tensor, time: int) -> Tensor:  # [rows, time]
    """Return a mask that is true at the positions within each row's length."""
    return torch.arange(time, device=lengths.device) < lengths[:, None]


def mean(x: Tensor, lengths: Tensor) -> Tensor:  # [rows, time, features] -> [rows, features]
    """Return the mean of each row's own positions."""
    return (x * length_mask(lengths, x.shape[1])[..., None]).sum(dim=1) / lengths.clamp(min=1)[
        :, None
    ]


def last(x: Tensor, lengths: Tensor) -> Tensor:  # [rows, time, features] -> [rows, features]
    """Return the features at each row's last position, or zeros for an empty row."""
    return (x * length_mask(lengths, x.shape[1] + 1).diff()[..., None]).sum(dim=1)


class Bidirectional(nn.Module):
    """A bidirectional RNN layer. On a CPU, torch's packed one has a quadratic backward pass."""

    def __init__(self, cell: type[nn.GRU | nn.LSTM], inputs: int, units: int) -> None:
        super().__init__()
        self.ahead = cell(inputs, units, batch_first=True)
        self.back = cell(inputs, units, batch_first=True)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return each direction's states, in the order of the text."""
        time = torch.arange(x.shape[1], device=x.device)
        mirror = torch.where(time < lengths[:, None], lengths[:, None] - 1 - time, time)[..., None]
        back = self.back(x.gather(1, mirror.expand_as(x)))[0]
        return self.ahead(x)[0], back.gather(1, mirror.expand_as(back))


class WordVectors(WeightTable):
    """A table of word vectors, which starts at random. Padding's vector is zero."""

    def __init__(self, words: int, dimensions: int) -> None:
        super().__init__(words, dimensions, rate=30, damping=1e-3)
        self.padding_idx = PADDING
        self.weight.data[1:].normal_(std=RANDOM_STD)

    def adopt(self, vectors: Tensor) -> None:
        """Take pretrained vectors, scaled so that one recipe suits any file.

        A word that has no vector is all zeros in `vectors`, and keeps its random one.
        """
        known = vectors.any(dim=1)
        rms = vectors[known].square().mean().sqrt()
        self.weight.data[known] = vectors[known] * PRETRAINED_STD / rms


@dataclass(frozen=True)
class WordSettings(base.ModelSettings):
    """The settings that all models on word vectors have."""

    vocabulary: int = within(1, 2_000_000, 50_000)
    min_count: int = within(1, 1_000_000, 2)
    dimensions: int = within(2, 1024, 300)  # unless a file of vectors says
    vectors: str | None = None

    def _vocabulary_spec(self, pretrained: bool, sentences: bool = False) -> VocabularySpec:
        return VocabularySpec(
            size=self.vocabulary,
            min_count=self.min_count,
            sentences=sentences,
            dimensions=self.dimensions,
            vectors="word2vec" if pretrained else None,
            source=self.vectors if pretrained else None,
        )


class WordNetwork(base.Network):
    """A network whose first layer is a table of word vectors."""

    words: WordVectors

    def adopt(self, pretrained: dict[str, Tensor]) -> None:
        self.words.adopt(pretrained["vectors"])


def _by_pooling(x: Tensor, k: int) -> list[Tensor]:
    """Take the first maximum k times. Max pooling does that for many channels at once."""
    left = x[:, :, None].clone(memory_format=torch.channels_last)
    positions = []
    for _ in range(k):
        _, position = F.max_pool2d(left, (1, x.shape[-1]), return_indices=True)
        left.scatter_(-1, position, -torch.inf)
        positions.append(position[:, :, 0, 0].int())
    return positions


def _by_masking(x: Tensor, k: int) -> list[Tensor]:
    """Take the first maximum k times, with no write in place, so that the compiler can fuse it."""
    time = torch.arange(x.shape[-1], device=x.device)
    positions = []
    for _ in range(k):
        position = x.argmax(dim=-1)
        x = x.masked_fill(time == position[..., None], -torch.inf)
        positions.append(position.int())
    return positions
