"""Nearest neighbours as a layer: remembered rows vote, and training learns how far to trust it."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models import base
from textray.models.tables import check_size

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
