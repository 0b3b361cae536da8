"""The hierarchical attention network of Yang, Yang, Dyer, He, Smola and Hovy (2016)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from textray.models import layers
from textray.models.base import TrainingDefaults, VocabularySpec, within
from textray.models.layers import WordNetwork, WordSettings, WordVectors
from textray.text.ragged import Ragged
from textray.text.vocabulary import SENTENCE_END, Vocabulary

SPACE: dict[str, list[Any]] = {"width": [1.0, 2.0], "dropout": [0.2, 0.5]}

UNITS = 50  # in each direction


@dataclass(frozen=True)
class Settings(WordSettings):
    """The HAN's settings. `width` scales the units of both GRUs."""

    dimensions: int = within(2, 1024, 200)
    width: float = within(0.02, 8, 1.0)
    dropout: float = within(0, 0.99, 0.5)

    @property
    def training_defaults(self) -> TrainingDefaults:
        return TrainingDefaults(lr=4e-3, effort=450)

    @property
    def vocabulary_spec(self) -> VocabularySpec:
        return self._vocabulary_spec(pretrained=True, sentences=True)


class Level(nn.Module):
    """A bidirectional GRU, and the sum of its states, weighted by attention."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.gru = layers.Bidirectional(nn.GRU, inputs, units)
        self.hidden = nn.Linear(2 * units, 2 * units)
        self.context = nn.Linear(2 * units, 1, bias=False)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:  # [rows, time, inputs]
        states = torch.cat(self.gru(x, lengths), dim=2)
        scores = self.context(self.hidden(states).tanh())[..., 0]
        present = layers.length_mask(lengths.clamp(min=1), x.shape[1])
        attention = scores.masked_fill(~present, -torch.inf).softmax(dim=1)
        return (attention[..., None] * states).sum(dim=1) * (lengths > 0)[:, None]


class HAN(WordNetwork):
    """Attention over each sentence's words, and then over each document's sentences."""

    def __init__(self, settings: Settings, encoder: Vocabulary, classes: int) -> None:
        super().__init__()
        units = round(UNITS * settings.width)
        self.words = WordVectors(encoder.size, encoder.dimensions)
        self.sentence = Level(encoder.dimensions, units)
        self.document = Level(2 * units, units)
        self.head = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(2 * units, classes))

    def forward(self, ids: Ragged) -> Tensor:
        sentences, documents = ids.split(SENTENCE_END, layers.LONGEST_SENTENCE)
        vectors = layers.each_row(self._read, sentences, self.words.weight.device)
        return self.head(layers.each_document(self.document, vectors, documents))

    def _read(self, ids: Tensor, lengths: Tensor) -> Tensor:
        return self.sentence(self.words(ids), lengths)
