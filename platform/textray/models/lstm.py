"""The LSTM baseline of Zhang, Zhao and LeCun (2015): word2vec in, the mean of the outputs out."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from textray.models import sequences
from textray.models.base import Lexicon, Pace, within
from textray.models.tables import WordNetwork, WordShape, WordVectors
from textray.text.ragged import Ragged
from textray.text.vocabulary import Vocabulary

SPACE: dict[str, list[Any]] = {"width": [0.25, 1.0], "dropout": [0.2, 0.5]}

UNITS = 512


@dataclass(frozen=True)
class Shape(WordShape):
    width: float = within(0.01, 8, 1.0)
    dropout: float = within(0, 0.99, 0.5)

    @property
    def pace(self) -> Pace:
        return Pace(lr=3e-3, effort=600)

    @property
    def lexicon(self) -> Lexicon:
        return self._lexicon(pretrained=True)


class LSTM(WordNetwork):
    def __init__(self, shape: Shape, encoder: Vocabulary, classes: int) -> None:
        super().__init__()
        units = round(UNITS * shape.width)
        self.words = WordVectors(encoder.size, encoder.dimensions)
        self.lstm = nn.LSTM(encoder.dimensions, units, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(shape.dropout), nn.Linear(units, classes))

    def forward(self, ids: Ragged) -> Tensor:
        return self.head(sequences.each_row(self._read, ids, self.words.weight.device))

    def _read(self, ids: Tensor, lengths: Tensor) -> Tensor:
        return sequences.mean(self.lstm(self.words(ids))[0], lengths)
