"""The dynamic ConvNet of Kalchbrenner, Grefenstette and Blunsom (2014)."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models import layers
from textray.models.base import TrainingDefaults, VocabularySpec, within
from textray.models.layers import WordNetwork, WordSettings, WordVectors, kmax_within
from textray.text.ragged import Ragged
from textray.text.vocabulary import Vocabulary

SPACE: dict[str, list[Any]] = {"layers": [1, 2], "k": [2, 4]}

# Each layer's kernel and maps. The paper's are the one layer for TREC, and the two for SST-2.
LAYERS = {1: [(8, 5)], 2: [(7, 6), (5, 14)], 3: [(7, 6), (5, 14), (3, 18)]}


@dataclass(frozen=True)
class Settings(WordSettings):
    """The DCNN's settings. `k` is how many values the last layer keeps."""

    dimensions: int = within(2, 1024, 48)
    layers: int = within(1, 3, 2)
    k: int = within(1, 64, 4)
    width: float = within(0.01, 8, 1.0)
    dropout: float = within(0, 0.99, 0.5)

    @property
    def training_defaults(self) -> TrainingDefaults:
        return TrainingDefaults(lr=5e-3, effort=600)

    @property
    def vocabulary_spec(self) -> VocabularySpec:
        return self._vocabulary_spec(pretrained=bool(self.vectors))


def dynamic_k(top: int, layer: int, layers: int, words: Tensor) -> Tensor:
    """Return how many values a layer keeps of each text.

    This is the paper's max(top, ceil((L - l) / L * s)), with layers counted from 1.
    """
    return (-((layer - layers) * words // layers)).clamp(min=top)


class Layer(nn.Module):
    """A wide convolution, the paper's folding, and k-max pooling.

    A row is one dimension of the word vectors. Only folding, which adds them in pairs, mixes rows.
    """

    def __init__(self, rows: int, inputs: int, maps: int, kernel: int) -> None:
        super().__init__()
        self.kernel = kernel
        self.folded = (rows + 1) // 2  # the rows of its output
        self.conv = nn.Conv1d(
            rows * inputs, rows * maps, kernel, padding=kernel - 1, groups=rows, bias=False
        )
        self.bias = nn.Parameter(torch.zeros(self.folded * maps))

    def forward(self, x: Tensor, lengths: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        """Return the layer's output, and each text's length in it."""
        rows = self.conv.groups
        lengths = lengths + self.kernel - 1
        x = self.conv(x).unflatten(1, (rows, -1))  # [batch, rows, maps, time + kernel - 1]
        x = F.pad(x, (0, 0, 0, 0, 0, rows % 2)).unflatten(1, (self.folded, 2)).sum(dim=2)
        x = torch.tanh(kmax_within(x.flatten(1, 2), lengths, k) + self.bias[:, None])
        lengths = lengths.minimum(k)
        return x * layers.length_mask(lengths, x.shape[2])[:, None], lengths


class DCNN(WordNetwork):
    """Layers whose k-max pooling keeps more of a longer text, then a linear head."""

    def __init__(self, settings: Settings, encoder: Vocabulary, classes: int) -> None:
        super().__init__()
        self.k = settings.k
        rows = encoder.dimensions
        inputs = 1
        self.words = WordVectors(encoder.size, rows)
        self.layers = nn.ModuleList()
        for kernel, maps in LAYERS[settings.layers]:
            maps = max(round(maps * settings.width), 1)
            layer = Layer(rows, inputs, maps, kernel)
            self.layers.append(layer)
            rows = layer.folded
            inputs = maps
        self.head = nn.Sequential(
            nn.Dropout(settings.dropout), nn.Linear(rows * inputs * self.k, classes)
        )

    def forward(self, ids: Ragged) -> Tensor:
        return layers.each_row(self._read, ids, self.words.weight.device)

    def _read(self, ids: Tensor, words: Tensor) -> Tensor:
        x = self.words(ids).transpose(1, 2)  # [batch, dimensions, time]
        lengths = words
        for number, layer in enumerate(self.layers, 1):
            x, lengths = layer(x, lengths, dynamic_k(self.k, number, len(self.layers), words))
        return self.head(x.flatten(1))
