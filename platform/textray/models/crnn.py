"""Xiao and Cho's network (2016): a few convolutions over characters, then a bidirectional LSTM."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models import base, sequences
from textray.models.base import Pace, within
from textray.text.alphabets import CONNEAU
from textray.text.characters import Characters
from textray.text.encoder import Encoder
from textray.text.ragged import PADDING, Ragged

ENCODER = Characters(alphabet=CONNEAU, length=1024)
SPACE: dict[str, list[Any]] = {"layers": [2, 3, 4], "dropout": [0.2, 0.5]}

EMBEDDING, MAPS, UNITS = 8, 128, 128
KERNELS = {2: (5, 3), 3: (5, 5, 3), 4: (5, 5, 3, 3), 5: (5, 5, 3, 3, 3)}


@dataclass(frozen=True)
class Shape(base.Shape):
    layers: int = within(2, 5, 2)
    width: float = within(0.01, 8, 1.0)
    dropout: float = within(0, 0.99, 0.5)

    @property
    def pace(self) -> Pace:
        return Pace(lr=8e-3)


class CRNN(base.CharacterNetwork):
    def __init__(self, shape: Shape, encoder: Encoder, classes: int) -> None:
        super().__init__()
        maps, units = round(MAPS * shape.width), round(UNITS * shape.width)
        self.embedding = nn.Embedding(encoder.size, EMBEDDING)
        self.convs = nn.ModuleList(
            nn.Conv1d(maps if layer else EMBEDDING, maps, kernel, padding=kernel // 2)
            for layer, kernel in enumerate(KERNELS[shape.layers])
        )
        self.dropout = nn.Dropout(shape.dropout)
        self.lstm = sequences.BothWays(nn.LSTM, maps, units)
        self.head = nn.Sequential(nn.Dropout(shape.dropout), nn.Linear(2 * units, classes))

    def forward(self, ids: Ragged) -> Tensor:
        return self.head(sequences.each_row(self._read, ids, self.table.device))

    def on_padded(self, ids: Tensor) -> Tensor:
        return self.head(self._read(ids, (ids != PADDING).sum(dim=1)))

    def _read(self, ids: Tensor, lengths: Tensor) -> Tensor:
        def masked(x: Tensor) -> Tensor:
            return x * sequences.filled(lengths, x.shape[2])[:, None]

        x = masked(self.embedding(ids).transpose(1, 2))  # [rows, 8, time]
        for conv in self.convs:
            x = F.max_pool1d(masked(F.relu(conv(x))), 2, ceil_mode=True)
            lengths = (lengths + 1) // 2
        ahead, back = self.lstm(self.dropout(x.transpose(1, 2)), lengths)
        ends = sequences.last(ahead, lengths), sequences.last(back, lengths.clamp(max=1))
        return torch.cat(ends, dim=1)

    @property
    def table(self) -> Tensor:
        return self.embedding.weight
