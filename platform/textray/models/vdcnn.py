"""The very deep ConvNet of Conneau, Schwenk, Barrault and LeCun (2017)."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.errors import require
from textray.models import base
from textray.models.base import within
from textray.models.layers import kmax
from textray.text.characters import CONNEAU, Characters
from textray.text.encoder import Encoder

ENCODER = Characters(alphabet=CONNEAU, length=1024)
LENGTHS = range(64, 1024 + 1, 8)  # three halvings must leave K frames
SPACE: dict[str, list[Any]] = {"depth": [9, 17, 29], "pooling": ["max", "kmax", "conv"]}

EMBEDDING = 16
MAPS = (64, 128, 256, 512)
BLOCKS = {9: (1, 1, 1, 1), 17: (2, 2, 2, 2), 29: (5, 5, 2, 2), 49: (8, 8, 5, 3)}
K = 8
HIDDEN = 2048


@dataclass(frozen=True)
class Settings(base.ModelSettings):
    """The paper's variants, and a `width` that scales every layer."""

    depth: int = 9
    pooling: Literal["max", "kmax", "conv"] = "max"
    shortcuts: bool = False
    width: float = within(0.01, 8, 1.0)

    def __post_init__(self) -> None:
        require(self.depth in BLOCKS, "depth must be 9, 17, 29 or 49.")
        super().__post_init__()

    @property
    def training_defaults(self) -> base.TrainingDefaults:
        return base.TrainingDefaults.at_width(self.width)


class ConvNorm(nn.Module):
    """A convolution and its batch norm."""

    def __init__(self, inputs: int, maps: int, kernel: int, stride: int, bias: bool = True) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, maps, kernel, stride, padding=kernel // 2, bias=bias)
        self.norm = nn.BatchNorm1d(maps)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class Block(nn.Module):
    """Convolution, batch norm and ReLU, twice."""

    def __init__(self, inputs: int, maps: int, stride: int, shortcut: bool) -> None:
        super().__init__()
        self.first = ConvNorm(inputs, maps, 3, stride)
        self.second = ConvNorm(maps, maps, 3, 1)
        self.shortcut: ConvNorm | nn.Identity | None = None
        if shortcut:
            same = inputs == maps and stride == 1
            self.shortcut = nn.Identity() if same else ConvNorm(inputs, maps, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(F.relu(self.first(x)))
        return F.relu(y if self.shortcut is None else y + self.shortcut(x))

    @torch.no_grad()
    def start_near_identity(self) -> None:
        """Change the starting weights so that the block nearly passes its input on."""
        if self.shortcut is not None:
            self.second.norm.weight.fill_(0.1)
            return
        for conv in (self.first.conv, self.second.conv):
            if conv.in_channels == conv.out_channels:
                conv.weight.div_(3)[:, :, 1].diagonal().add_(1)


class KMaxHalf(nn.Module):
    """k-max pooling that halves the length."""

    def forward(self, x: Tensor) -> Tensor:
        return kmax(x, (x.shape[-1] + 1) // 2)


class VDCNN(base.CharacterNetwork):
    """Four levels of blocks with a halving between them, then k-max pooling and dense layers."""

    def __init__(self, settings: Settings, encoder: Encoder, classes: int) -> None:
        super().__init__()
        levels = [round(maps * settings.width) for maps in MAPS]
        hidden = round(HIDDEN * settings.width)
        self.length = encoder.length
        self.rounding_sensitive = settings.pooling == "kmax"

        inputs = levels[0]
        self.embedding = nn.Embedding(encoder.size, EMBEDDING)
        self.stem = nn.Conv1d(EMBEDDING, inputs, 3, padding=1)
        self.body = nn.Sequential()
        for level, (maps, blocks) in enumerate(zip(levels, BLOCKS[settings.depth], strict=True)):
            halving = settings.pooling if level else None
            if halving == "max":
                self.body.append(nn.MaxPool1d(3, stride=2, padding=1))
            elif halving == "kmax":
                self.body.append(KMaxHalf())
            for block in range(blocks):
                stride = 2 if halving == "conv" and block == 0 else 1
                self.body.append(Block(inputs, maps, stride, settings.shortcuts))
                inputs = maps
        self.head = nn.Sequential(
            nn.Linear(inputs * K, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, classes),
        )

    def forward(self, ids: Tensor) -> Tensor:  # [batch, length]
        x = self.stem(self.embedding(ids).transpose(1, 2))  # [batch, 64, length]
        x = self.body(x)  # [batch, 512, length / 8]
        return self.head(kmax(x, K).flatten(1))

    @property
    def table(self) -> Tensor:
        return self.embedding.weight

    def initialise(self, paper: bool) -> None:
        """Draw the weights by He's rule.

        By default the head also starts small, and each block near the identity: a deep stack of
        random kernels is chaotic, and stays at chance for a long time.
        """
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d) or (paper and isinstance(layer, nn.Linear)):
                nn.init.kaiming_normal_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        if not paper:
            nn.init.normal_(self.table, std=0.2)
            for block in self.body:
                if isinstance(block, Block):
                    block.start_near_identity()
