"""Kar and Jantre's model of documents: Kim's ConvNet, over the vectors of sentences."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from textray.models import base, sequences
from textray.models.base import Lexicon, Pace, within
from textray.models.kimcnn import ConvNet, Filtering
from textray.models.sentences import SkipThought, Transformer
from textray.text.pieces import Pieces
from textray.text.ragged import Ragged
from textray.text.vocabulary import Vocabulary

SPACE: dict[str, list[Any]] = {"k": [1, 3], "activation": ["relu", "tanh"]}

REMEMBERED_BYTES = 2**30


@dataclass(frozen=True)
class Shape(Filtering):
    min_kernel: int = within(1, 32, 1)
    max_kernel: int = within(1, 32, 3)
    k: int = within(1, 64, 2)
    sentences: str | None = None  # a skip-thought file, or a transformer's folder or name
    channels: Literal["auto", "static", "nonstatic"] = "auto"
    vocabulary: int = within(1, 2_000_000, 20_000)  # these three for a new skip-thought encoder
    min_count: int = within(1, 1_000_000, 2)
    dimensions: int = within(2, 1024, 128)

    @property
    def pace(self) -> Pace:
        return Pace(lr=2e-3, effort=450, noise=0)  # noise would change the sentences at every step

    @property
    def lexicon(self) -> Lexicon:
        size, least, dimensions = self.vocabulary, self.min_count, self.dimensions
        return Lexicon(size, least, 1, True, dimensions, "skipthought", self.sentences)


class DocCNN(base.Network):
    def __init__(self, shape: Shape, encoder: Vocabulary | Pieces, classes: int) -> None:
        super().__init__()
        self.sentences = (
            Transformer(encoder) if isinstance(encoder, Pieces) else SkipThought(encoder)
        )
        pretrained = isinstance(encoder, Pieces)
        self.static = pretrained if shape.channels == "auto" else shape.channels == "static"
        self.sentences.requires_grad_(not self.static)
        self.convnet = ConvNet(shape, self.sentences.dimensions, classes)
        self.remembered: dict[bytes, Tensor] = {}

    def forward(self, ids: Ragged) -> Tensor:
        sentences, documents = self.sentences.split(ids)
        recall = self.static and self.training and len(sentences)
        vectors = self._recall(sentences) if recall else self.sentences(sentences)
        vectors = F.layer_norm(vectors, vectors.shape[1:]) / 4  # the scale of word vectors
        return sequences.each_document(self.convnet, vectors, documents)

    def _recall(self, sentences: Ragged) -> Tensor:
        """Static vectors are worked out in the first epoch alone, as far as there is room."""
        keys = [row.tobytes() for row in np.split(sentences.values, sentences.offsets[1:-1])]
        new = np.flatnonzero([key not in self.remembered for key in keys])
        vectors = self.sentences.eval()(sentences.take(new))
        found = dict(zip((keys[i] for i in new), vectors, strict=True))
        if len(self.remembered) * (4 * vectors.shape[1] + 1024) < REMEMBERED_BYTES:
            self.remembered |= found
        return torch.stack([(found if key in found else self.remembered)[key] for key in keys])

    def adopt(self, pretrained: dict[str, Tensor]) -> None:
        self.sentences.load_state_dict(pretrained)

    def delicate(self) -> Iterable[Tensor]:
        return self.sentences.parameters() if isinstance(self.sentences, Transformer) else ()
