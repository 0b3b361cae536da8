"""Kim's ConvNet for sentences (2014), and Kar and Jantre's k-max variant of it."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.errors import require
from textray.models import base, layers
from textray.models.base import TrainingDefaults, VocabularySpec, within
from textray.models.layers import WordNetwork, WordSettings, WordVectors, kmax_within
from textray.text.ragged import Ragged
from textray.text.vocabulary import Vocabulary

SPACE: dict[str, list[Any]] = {"channels": ["rand", "nonstatic"], "k": [1, 3]}

MAPS = 100


@dataclass(frozen=True)
class ConvSettings(base.ModelSettings):
    """The settings of `ConvNet`, which `doccnn` has too."""

    min_kernel: int = within(1, 32, 3)
    max_kernel: int = within(1, 32, 5)
    convolution: Literal["wide", "narrow"] = "wide"
    k: int = within(1, 64, 1)
    activation: Literal["relu", "tanh"] = "relu"
    width: float = within(0.01, 8, 1.0)
    dropout: float = within(0, 0.99, 0.5)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.min_kernel <= self.max_kernel, "min_kernel cannot be above max_kernel.")


@dataclass(frozen=True)
class Settings(ConvSettings, WordSettings):
    """The ConvNet's settings, and which of the paper's variants has the word vectors."""

    channels: Literal["auto", "rand", "static", "nonstatic", "multichannel"] = "auto"

    @property
    def training_defaults(self) -> TrainingDefaults:
        return TrainingDefaults(lr=2e-3, effort=600)

    @property
    def vocabulary_spec(self) -> VocabularySpec:
        if self.channels == "auto":
            return self._vocabulary_spec(pretrained=bool(self.vectors))
        return self._vocabulary_spec(pretrained=self.channels != "rand")


class ConvNet(nn.Module):
    """Filters of a few widths over a row of vectors, k-max pooling, and a linear head."""

    def __init__(self, settings: ConvSettings, dimensions: int, classes: int) -> None:
        super().__init__()
        self.settings = settings
        maps = round(MAPS * settings.width)
        is_wide = settings.convolution == "wide"
        self.convs = nn.ModuleList(
            nn.Conv1d(dimensions, maps, kernel, padding=kernel - 1 if is_wide else 0)
            for kernel in range(settings.min_kernel, settings.max_kernel + 1)
        )
        self.head = nn.Sequential(
            nn.ReLU() if settings.activation == "relu" else nn.Tanh(),  # it commutes with k-max
            nn.Dropout(settings.dropout),
            nn.Linear(len(self.convs) * maps * settings.k, classes),
        )

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:  # [rows, time, dimensions]
        x = F.pad(x, (0, 0, 0, max(self.settings.max_kernel - x.shape[1], 0))).transpose(1, 2)
        pooled = []
        for conv in self.convs:
            outputs = conv(x)  # [rows, maps, time ± (kernel - 1)]
            own_lengths = (lengths + outputs.shape[2] - x.shape[2]).clamp(min=1)
            pooled.append(kmax_within(outputs, own_lengths, self.settings.k))
        return self.head(torch.cat(pooled, dim=1).flatten(1))


class KimCNN(WordNetwork):
    """A ConvNet over word vectors, perhaps with a second, frozen copy of them."""

    def __init__(self, settings: Settings, encoder: Vocabulary, classes: int) -> None:
        super().__init__()
        self.words = WordVectors(encoder.size, encoder.dimensions)
        self.words.requires_grad_(settings.channels != "static")
        self.static = None
        if settings.channels == "multichannel":
            self.static = WordVectors(encoder.size, encoder.dimensions).requires_grad_(False)
        self.convnet = ConvNet(settings, encoder.dimensions, classes)

    def forward(self, ids: Ragged) -> Tensor:
        return layers.each_row(self._read, ids, self.words.weight.device)

    def adopt(self, pretrained: dict[str, Tensor]) -> None:
        super().adopt(pretrained)
        if self.static is not None:
            self.static.load_state_dict(self.words.state_dict())

    def _read(self, ids: Tensor, lengths: Tensor) -> Tensor:
        x = self.words(ids)
        if self.static is not None:  # both channels share the filters, so they can be summed first
            x = x + self.static(ids)
        return self.convnet(x, lengths)
