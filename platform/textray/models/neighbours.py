"""Nearest neighbours as a layer: remembered rows vote, and training learns how far to trust it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models import base

ITSELF = 1 - 1e-5  # a cosine


class Neighbours(nn.Module):
    def __init__(self, memory: int, features: int, classes: int, k: int) -> None:
        super().__init__()
        self.k = min(k, memory - 1)
        self.points = base.frozen(torch.zeros(memory, features))
        self.labels = base.frozen(torch.zeros(memory, classes))  # one-hot
        self.trust = nn.Parameter(torch.ones(1))
        self.bias = nn.Parameter(torch.zeros(classes))

    def remember(self, points: Tensor, labels: Tensor, at: int) -> None:
        rows = slice(at, at + len(points))
        room = len(self.points[rows])
        self.points.data[rows] = points[:room]
        self.labels.data[rows] = F.one_hot(labels[:room], len(self.bias)).to(self.labels)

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
