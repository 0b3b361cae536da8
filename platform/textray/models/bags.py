"""Bags of features, and what the linear models on them share.

Nearest neighbours as a layer: remembered rows vote, and training learns how far to trust it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models import base
from textray.models.base import TrainingDefaults, within
from textray.models.layers import WeightTable, check_size
from textray.text.ragged import Ragged

Head = Literal["logistic", "svm"]

TRAINING_DEFAULTS = TrainingDefaults(
    lr=2, effort=900, most_epochs=5, weight_decay=0, label_smoothing=0.05, noise=0, most_batch=256
)


@dataclass(frozen=True)
class Hashing(base.ModelSettings):
    buckets: int | None = within(16, 2**26, None)

    def suited_to(self, rows: int, classes: int) -> Self:
        return replace(self, buckets=self.buckets or min(256 * rows, 2**22, 2**26 // classes))


@dataclass(frozen=True)
class Bags:
    """A sparse matrix, row by row."""

    rows: Tensor
    features: Tensor
    values: Tensor
    offsets: Tensor

    @classmethod
    def listing(cls, items: Ragged, like: Tensor) -> Self:
        """A 1 for each item."""
        return cls._of(items.rows, items.values, np.ones(len(items.values)), items.offsets, like)

    @classmethod
    def counting(cls, items: Ragged, like: Tensor) -> Self:
        """How often each distinct item is in its row."""
        keys, counts = np.unique(items.rows << 32 | items.values, return_counts=True)
        offsets = keys.searchsorted(np.arange(len(items) + 1) << 32)
        return cls._of(keys >> 32, keys & 0xFFFFFFFF, counts, offsets, like)

    @classmethod
    def _of(
        cls, rows: np.ndarray, items: np.ndarray, values: np.ndarray, at: np.ndarray, like: Tensor
    ) -> Self:
        def indices(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array.astype(np.int64)).to(like.device)

        return cls(indices(rows), indices(items), torch.from_numpy(values).to(like), indices(at))

    def sublinear(self) -> Self:
        return self.valued(1 + self.values.log())

    def valued(self, values: Tensor) -> Self:
        return replace(self, values=values)

    def scaled(self, by_feature: Tensor) -> Self:
        return self.valued(self.values * by_feature.index_select(0, self.features))

    def times(self, matrix: Tensor) -> Tensor:
        """[rows, features] x [features, width]"""
        return F.embedding_bag(
            self.features, matrix, self.offsets[:-1], mode="sum", per_sample_weights=self.values
        )

    def look_up(self, table: WeightTable) -> Tensor:
        """`times`, with a gradient that is as sparse as the table wants it."""
        return (
            _SparseProduct.apply(self, table.weight) if table.sparse else self.times(table.weight)
        )

    def transposed(self) -> tuple[Tensor, Self]:
        """The features that are in use, and a bag of rows for each. Only on a CPU."""
        keys = np.sort(self.features.numpy() << 32 | np.arange(len(self.features)))
        order, features = torch.from_numpy(keys & 0xFFFFFFFF), torch.from_numpy(keys >> 32)
        used, numbers, uses = features.unique_consecutive(return_inverse=True, return_counts=True)
        rows, values = (each.index_select(0, order) for each in (self.rows, self.values))
        return used, type(self)(numbers, rows, values, F.pad(uses.cumsum(0), (1, 0)))

    def having(self, by_row: Tensor) -> tuple[Tensor, Tensor]:
        """The features that are in use, and for each the sum over the rows that have it."""
        used, by_feature = self.valued(self.values.sign()).transposed()
        return used, by_feature.times(by_row)

    def norms(self) -> Tensor:
        """[rows, 1], and never 0."""
        squares = torch.segment_reduce(self.values.square(), "sum", offsets=self.offsets)
        return squares.sqrt().clamp(min=1e-6)[:, None]


class _SparseProduct(torch.autograd.Function):
    """torch lists a gradient for each use of a feature. Summing them here is twice as quick."""

    @staticmethod
    def forward(context: Any, bags: Bags, matrix: Tensor) -> Tensor:
        context.bags, context.shape = bags, matrix.shape
        return bags.times(matrix)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        used, by_feature = context.bags.transposed()
        sums = by_feature.times(gradient.contiguous())
        return None, torch.sparse_coo_tensor(
            used[None], sums, context.shape, is_coalesced=True, check_invariants=False
        )


class Linear(base.Network):
    def __init__(self, features: int, classes: int, head: Head) -> None:
        super().__init__()
        self.hinge_loss = head == "svm"
        self.weights, self.bias = WeightTable(features, classes), WeightTable(1, classes, rate=0.1)

    def decide(self, bags: Bags) -> Tensor:
        """Each bag counts at length 1, so that one rate suits short texts and long."""
        return bags.look_up(self.weights) / bags.norms() + self.bias(bags.offsets.new_zeros(1))


def idf(having: Tensor, rows: int) -> Tensor:
    return 1 + torch.log((rows + 1) / (having.clamp(max=rows) + 1))


ITSELF = 1 - 1e-5  # a cosine


class Neighbours(nn.Module):
    def __init__(self, memory: int, features: int, classes: int, k: int) -> None:
        super().__init__()
        check_size(memory, features)
        self.k = min(k, memory - 1)
        self.points = base.frozen(torch.zeros(memory, features))
        self.labels = base.frozen(torch.zeros(memory, classes))  # one-hot
        self.trust = nn.Parameter(torch.ones(1))
        self.bias = nn.Parameter(torch.zeros(classes))

    def remember(self, batches: Iterable[tuple[Tensor, np.ndarray]]) -> None:
        """As many of the first points and labels as there is room for."""
        at = 0
        for points, labels in batches:
            rows = min(len(points), len(self.points) - at)
            self.points.data[at : at + rows] = points[:rows]
            self.labels.data[at : at + rows] = F.one_hot(
                torch.tensor(labels[:rows]).long(), len(self.bias)
            )
            if (at := at + rows) == len(self.points):
                break

    def forward(self, points: Tensor) -> Tensor:  # [rows, features], of length 1
        """A vote counts by its lead over the first row left out, so no tie moves the result."""
        cosines = points @ self.points.T
        if self.training:
            cosines = cosines.masked_fill(cosines > ITSELF, -1)
        nearness, nearest = cosines.topk(self.k + 1)
        leads = nearness[:, :-1] - nearness[:, -1:]
        votes = (leads[..., None] * self.labels[nearest[:, :-1]]).sum(dim=1)
        shares = votes / (leads.sum(dim=1, keepdim=True) + 0.01)
        return self.trust * (shares + 1 / (self.k + 1)).log() + self.bias
