"""The character-level ConvNet of Zhang, Zhao and LeCun (2015), as in their code, Crepe."""

from dataclasses import dataclass
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor, nn

from textray.errors import require
from textray.models import base
from textray.models.base import within
from textray.text.characters import CREPE, Characters
from textray.text.encoder import Encoder

ENCODER = Characters(alphabet=CREPE, length=1014, backward=True)
LENGTHS = range(123, 1014 + 1, 27)  # the lengths at which pooling drops no position
SPACE: dict[str, list[Any]] = {"size": ["small", "large"], "dropout": [0.1, 0.3, 0.5]}

KERNELS = (7, 7, 3, 3, 3, 3)
POOLED = (True, True, False, False, False, True)
SIZES = {"small": (256, 1024, 0.05), "large": (1024, 2048, 0.02)}  # maps, hidden units, init std


@dataclass(frozen=True)
class Settings(base.ModelSettings):
    """The paper's two sizes, and a `width` that scales every layer."""

    size: Literal["small", "large"] = "small"
    width: float = within(0.01, 8, 1.0)
    dropout: float = 0.5

    def __post_init__(self) -> None:
        require(0 <= self.dropout < 1, "dropout must be at least 0 and below 1.")
        super().__post_init__()

    @property
    def training_defaults(self) -> base.TrainingDefaults:
        return base.TrainingDefaults.at_width(self.width)


class CharCNN(base.CharacterNetwork):
    """Six convolutions over one-hot characters, then three dense layers."""

    def __init__(self, settings: Settings, encoder: Encoder, classes: int) -> None:
        super().__init__()
        maps, hidden, self.paper_std = SIZES[settings.size]
        maps = round(maps * settings.width)
        hidden = round(hidden * settings.width)
        self.symbols = encoder.size
        self.length = encoder.length

        inputs = (self.symbols - 1, *[maps] * 5)
        self.convs = nn.ModuleList(
            nn.Conv1d(channels, maps, kernel)
            for channels, kernel in zip(inputs, KERNELS, strict=True)
        )
        self.dense = nn.Linear((self.length - 96) // 27 * maps, hidden)
        self.head = nn.Sequential(
            nn.ReLU(),
            nn.Dropout(settings.dropout),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Dropout(settings.dropout),
            nn.Linear(hidden, classes),
        )

    def forward(self, ids: Tensor) -> Tensor:  # [batch, length]
        x = self.dense.weight.new_zeros(ids.shape[0], self.symbols, self.length)
        x = x.scatter_(1, ids[:, None], 1)[:, 1:]  # one-hot; id 0, a blank, is a zero column
        for conv, pooled in zip(self.convs, POOLED, strict=True):
            x = F.relu(conv(x))
            if pooled:
                x = F.max_pool1d(x, 3)
        x = x.transpose(1, 2).flatten(1)  # [batch, 34 * maps] at length 1014
        return self.head(self.dense(x))

    @property
    def table(self) -> Tensor:
        return self.get_parameter("convs.0.weight")

    def initialise(self, paper: bool) -> None:
        """Draw the weights from the paper's Gaussian, or by He's rule, which suits any width."""
        layers = [m for m in self.modules() if isinstance(m, nn.Conv1d | nn.Linear)]
        for layer in layers:
            assert layer.bias is not None
            if paper:
                nn.init.normal_(layer.weight, std=self.paper_std)
                nn.init.normal_(layer.bias, std=self.paper_std)
            else:
                nn.init.kaiming_normal_(layer.weight)
                nn.init.zeros_(layer.bias)
        if not paper:
            nn.init.normal_(self.table, std=0.2)  # only 7 of a window's inputs are not 0
            nn.init.normal_(layers[-1].weight, std=0.01)
