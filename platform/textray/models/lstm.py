"""The LSTM baseline of Zhang, Zhao and LeCun (2015): word2vec in, the mean of the outputs out."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from textray.models import layers
from textray.models.base import TrainingDefaults, VocabularySpec, within
from textray.models.layers import WordNetwork, WordSettings, WordVectors
from textray.text.ragged import Ragged
from textray.text.vocabulary import Vocabulary

SPACE: dict[str, list[Any]] = {"width": [0.25, 1.0], "dropout": [0.2, 0.5]}

UNITS = 512


@dataclass(frozen=True)
class Settings(WordSettings):
    """The LSTM's settings. `width` scales its units."""

    width: float = within(0.01, 8, 1.0)
    dropout: float = within(0, 0.99, 0.5)

    @property
    def training_defaults(self) -> TrainingDefaults:
        return TrainingDefaults(lr=3e-3, effort=600)

    @property
    def vocabulary_spec(self) -> VocabularySpec:
        return self._vocabulary_spec(pretrained=True)


class LSTM(WordNetwork):
    """One LSTM layer over word vectors, whose states are averaged."""

    def __init__(self, settings: Settings, encoder: Vocabulary, classes: int) -> None:
        super().__init__()
        units = round(UNITS * settings.width)
        self.words = WordVectors(encoder.size, encoder.dimensions)
        self.lstm = nn.LSTM(encoder.dimensions, units, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(units, classes))

    def forward(self, ids: Ragged) -> Tensor:
        return self.head(layers.each_row(self._read, ids, self.words.weight.device))

    def _read(self, ids: Tensor, lengths: Tensor) -> Tensor:
        x = self.words(ids)
        if x.is_cpu and torch.is_autocast_enabled("cpu"):
            # torch chooses oneDNN by the input's dtype, before autocast changes it. On a CPU
            # without AVX-512, oneDNN then fails, as it has no LSTM in bf16.
            x = x.to(torch.get_autocast_dtype("cpu"))
        return layers.mean(self.lstm(x)[0], lengths)
