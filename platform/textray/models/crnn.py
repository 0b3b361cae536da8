"""Xiao and Cho's network (2016): a few convolutions over characters, then a bidirectional LSTM."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models import base, layers
from textray.models.base import TrainingDefaults, within
from textray.text.characters import CONNEAU, Characters
from textray.text.encoder import Encoder
from textray.text.ragged import PADDING, Ragged

ENCODER = Characters(alphabet=CONNEAU, length=1024)
SPACE: dict[str, list[Any]] = {"layers": [2, 3, 4], "dropout": [0.2, 0.5]}

EMBEDDING, MAPS, UNITS = 8, 128, 128
KERNELS = {2: (5, 3), 3: (5, 5, 3), 4: (5, 5, 3, 3), 5: (5, 5, 3, 3, 3)}


@dataclass(frozen=True)
class Settings(base.ModelSettings):
    """The number of convolutions, and a `width` that scales every layer."""

    layers: int = within(2, 5, 2)
    width: float = within(0.01, 8, 1.0)
    dropout: float = within(0, 0.99, 0.5)

    @property
    def training_defaults(self) -> TrainingDefaults:
        return TrainingDefaults(lr=8e-3)


class CRNN(base.CharacterNetwork):
    """Pooled convolutions, then an LSTM whose last state in each direction feeds the head."""

    def __init__(self, settings: Settings, encoder: Encoder, classes: int) -> None:
        super().__init__()
        maps = round(MAPS * settings.width)
        units = round(UNITS * settings.width)
        self.embedding = nn.Embedding(encoder.size, EMBEDDING)
        self.convs = nn.ModuleList(
            nn.Conv1d(maps if layer else EMBEDDING, maps, kernel, padding=kernel // 2)
            for layer, kernel in enumerate(KERNELS[settings.layers])
        )
        self.dropout = nn.Dropout(settings.dropout)
        self.lstm = layers.Bidirectional(nn.LSTM, maps, units)
        self.head = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(2 * units, classes))

    def forward(self, ids: Ragged) -> Tensor:
        return self.head(layers.each_row(self._read, ids, self.table.device))

    def on_padded(self, ids: Tensor) -> Tensor:
        return self.head(self._read(ids, (ids != PADDING).sum(dim=1)))

    @property
    def table(self) -> Tensor:
        return self.embedding.weight

    def _read(self, ids: Tensor, lengths: Tensor) -> Tensor:
        def masked(x: Tensor) -> Tensor:
            return x * layers.length_mask(lengths, x.shape[2])[:, None]

        x = masked(self.embedding(ids).transpose(1, 2))  # [rows, 8, time]
        for conv in self.convs:
            x = F.max_pool1d(masked(F.relu(conv(x))), 2, ceil_mode=True)
            lengths = (lengths + 1) // 2
        ahead, back = self.lstm(self.dropout(x.transpose(1, 2)), lengths)
        ends = layers.last(ahead, lengths), layers.last(back, lengths.clamp(max=1))
        return torch.cat(ends, dim=1)
