"""Bags of features as sparse matrices, and the heads that the linear families put on them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models import base
from textray.models.base import TrainingDefaults, WeightTable, check_table_size, within
from textray.text.ragged import Ragged

Head = Literal["logistic", "svm"]

TRAINING_DEFAULTS = TrainingDefaults(
    lr=2, effort=900, most_epochs=5, weight_decay=0, label_smoothing=0.05, noise=0, most_batch=256
)

SAME_ROW_COSINE = 1 - 1e-5  # from here up, a remembered row is taken to be the row itself


@dataclass(frozen=True)
class HashingSettings(base.ModelSettings):
    """The settings of a model that hashes its features into buckets."""

    buckets: int | None = within(16, 2**26, None)

    def suited_to(self, rows: int, classes: int) -> Self:
        return replace(self, buckets=self.buckets or min(256 * rows, 2**22, 2**26 // classes))


@dataclass(frozen=True)
class Bags:
    """A sparse [rows, features] matrix, stored row by row."""

    rows: Tensor  # [entries]
    features: Tensor  # [entries]
    values: Tensor  # [entries]
    offsets: Tensor  # [rows + 1], where each row's entries start

    @classmethod
    def listing(cls, items: Ragged, like: Tensor) -> Self:
        """Make an entry of 1 for each item, with the device and dtype of `like`."""
        return cls._of(items.rows, items.values, np.ones(len(items.values)), items.offsets, like)

    @classmethod
    def counting(cls, items: Ragged, like: Tensor) -> Self:
        """Make an entry for each distinct item of a row, whose value is its count."""
        keys, counts = np.unique(items.rows << 32 | items.values, return_counts=True)
        offsets = keys.searchsorted(np.arange(len(items) + 1) << 32)
        return cls._of(keys >> 32, keys & 0xFFFFFFFF, counts, offsets, like)

    def sublinear(self) -> Self:
        """Return a copy in which each count is 1 + log(count)."""
        return self.with_values(1 + self.values.log())

    def with_values(self, values: Tensor) -> Self:
        """Return a copy with other values."""
        return replace(self, values=values)

    def scaled(self, by_feature: Tensor) -> Self:
        """Return a copy in which each value is multiplied by its feature's scale."""
        return self.with_values(self.values * by_feature.index_select(0, self.features))

    def times(self, matrix: Tensor) -> Tensor:
        """Multiply by a dense matrix: [rows, features] x [features, width]."""
        return F.embedding_bag(
            self.features, matrix, self.offsets[:-1], mode="sum", per_sample_weights=self.values
        )

    def look_up(self, table: WeightTable) -> Tensor:
        """Multiply by a table, with a sparse gradient if the table wants one."""
        if table.sparse:
            return _SparseProduct.apply(self, table.weight)
        return self.times(table.weight)

    def transposed(self) -> tuple[Tensor, Self]:
        """Return the features that are in use, and a bag of rows for each. It needs a CPU."""
        keys = np.sort(self.features.numpy() << 32 | np.arange(len(self.features)))
        order = torch.from_numpy(keys & 0xFFFFFFFF)
        features = torch.from_numpy(keys >> 32)
        used, numbers, uses = features.unique_consecutive(return_inverse=True, return_counts=True)
        return used, type(self)(
            rows=numbers,
            features=self.rows.index_select(0, order),
            values=self.values.index_select(0, order),
            offsets=F.pad(uses.cumsum(0), (1, 0)),
        )

    def sums_by_feature(self, by_row: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features in use, and for each the sum of `by_row` over its rows."""
        used, by_feature = self.with_values(self.values.sign()).transposed()
        return used, by_feature.times(by_row)

    def norms(self) -> Tensor:
        """Return each row's Euclidean norm, as [rows, 1]. It is never 0."""
        squares = torch.segment_reduce(self.values.square(), "sum", offsets=self.offsets)
        return squares.sqrt().clamp(min=1e-6)[:, None]

    @classmethod
    def _of(
        cls,
        rows: np.ndarray,
        features: np.ndarray,
        values: np.ndarray,
        offsets: np.ndarray,
        like: Tensor,
    ) -> Self:
        def indices(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array.astype(np.int64)).to(like.device)

        return cls(
            rows=indices(rows),
            features=indices(features),
            values=torch.from_numpy(values).to(like),
            offsets=indices(offsets),
        )


class Linear(base.Network):
    """A logistic or SVM classifier on bags of features."""

    def __init__(self, features: int, classes: int, head: Head) -> None:
        super().__init__()
        self.hinge_loss = head == "svm"
        self.weights = WeightTable(features, classes)
        self.bias = WeightTable(1, classes, rate=0.1)

    def logits_of(self, bags: Bags) -> Tensor:
        """Return the logits. Bags are normalised, so that one rate suits short texts and long."""
        return bags.look_up(self.weights) / bags.norms() + self.bias(bags.offsets.new_zeros(1))


def idf(rows_with_feature: Tensor, rows: int) -> Tensor:
    """Return each feature's smoothed inverse document frequency."""
    return 1 + torch.log((rows + 1) / (rows_with_feature.clamp(max=rows) + 1))


class Neighbours(nn.Module):
    """Nearest neighbours as a layer: stored rows vote, and training learns how far to trust it."""

    def __init__(self, memory: int, features: int, classes: int, k: int) -> None:
        super().__init__()
        check_table_size(memory, features)
        self.k = min(k, memory - 1)
        self.points = base.frozen(torch.zeros(memory, features))
        self.labels = base.frozen(torch.zeros(memory, classes))  # one-hot
        self.trust = nn.Parameter(torch.ones(1))
        self.bias = nn.Parameter(torch.zeros(classes))

    def remember(self, batches: Iterable[tuple[Tensor, np.ndarray]]) -> None:
        """Store the first points and their labels, as many as there is room for."""
        at = 0
        for points, labels in batches:
            rows = min(len(points), len(self.points) - at)
            self.points.data[at : at + rows] = points[:rows]
            self.labels.data[at : at + rows] = F.one_hot(
                torch.tensor(labels[:rows]).long(), len(self.bias)
            )
            at += rows
            if at == len(self.points):
                break

    def forward(self, points: Tensor) -> Tensor:  # [rows, features], of length 1
        """Return logits from the neighbours' votes.

        A vote counts by its lead over the nearest row that is left out, so no tie moves the result.
        """
        cosines = points @ self.points.T
        if self.training:
            cosines = cosines.masked_fill(cosines > SAME_ROW_COSINE, -1)
        similarities, nearest = cosines.topk(self.k + 1)
        leads = similarities[:, :-1] - similarities[:, -1:]
        votes = (leads[..., None] * self.labels[nearest[:, :-1]]).sum(dim=1)
        shares = votes / (leads.sum(dim=1, keepdim=True) + 0.01)
        return self.trust * (shares + 1 / (self.k + 1)).log() + self.bias


class _SparseProduct(torch.autograd.Function):
    """`Bags.times` with a sparse gradient.

    torch lists a gradient for each use of a feature. Summing them here is twice as quick.
    """

    @staticmethod
    def forward(context: Any, bags: Bags, matrix: Tensor) -> Tensor:
        context.bags = bags
        context.shape = matrix.shape
        return bags.times(matrix)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        used, by_feature = context.bags.transposed()
        sums = by_feature.times(gradient.contiguous())
        return None, torch.sparse_coo_tensor(
            used[None], sums, context.shape, is_coalesced=True, check_invariants=False
        )
