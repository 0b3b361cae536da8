"""Sentence encoders: a text's ids to a vector for each of its sentences.

Kar and Jantre's model of documents: Kim's ConvNet, over the vectors of sentences.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models import base, layers
from textray.models.base import TrainingDefaults, VocabularySpec, within
from textray.models.kimcnn import ConvNet, Filtering
from textray.models.layers import WordVectors
from textray.text.ragged import Ragged
from textray.text.transformer_tokenizer import LONGEST_SENTENCE, TransformerTokenizer
from textray.text.vocabulary import SENTENCE_END, Vocabulary

PIECES_AT_ONCE = 1024


class SkipThought(nn.Module):
    """The encoder of Kiros et al. (2015): the last state of a GRU."""

    def __init__(self, encoder: Vocabulary) -> None:
        super().__init__()
        self.dimensions = encoder.dimensions
        self.words = WordVectors(encoder.size, self.dimensions)
        self.gru = nn.GRU(self.dimensions, self.dimensions, batch_first=True)

    def split(self, ids: Ragged) -> tuple[Ragged, np.ndarray]:
        return ids.split(SENTENCE_END, layers.LONGEST_SENTENCE)

    def forward(self, sentences: Ragged) -> Tensor:
        return layers.each_row(self._read, sentences, self.words.weight.device)

    def _read(self, ids: Tensor, lengths: Tensor) -> Tensor:
        return layers.last(self.gru(self.words(ids))[0], lengths)


class Transformer(nn.Module):
    """The mean of the last layer's states. It is built from its config, and runs no stored code."""

    def __init__(self, encoder: TransformerTokenizer) -> None:
        from transformers import AutoConfig, AutoModel

        super().__init__()
        with torch.device("cpu"):  # it has buffers that are not stored
            config = AutoConfig.for_model(**encoder.transformer)
            self.model: Any = AutoModel.from_config(
                config, dtype=torch.float32, attn_implementation="eager", trust_remote_code=False
            )
        if getattr(self.model, "pooler", None) is not None:
            self.model.pooler = None  # nothing uses it, so it would get no gradient
        self.dimensions, self.end = config.hidden_size, encoder.sentence_end

    def split(self, ids: Ragged) -> tuple[Ragged, np.ndarray]:
        return ids.split(self.end, LONGEST_SENTENCE)

    def forward(self, sentences: Ragged) -> Tensor:
        padded = Ragged(sentences.values, np.append(sentences.offsets, sentences.offsets[-1]))
        vectors = layers.each_row(self._read, padded, self.model.device, PIECES_AT_ONCE)
        return vectors[:-1]  # that was an empty row, as it cannot take a batch of none

    def _read(self, ids: Tensor, lengths: Tensor) -> Tensor:
        states = self.model(ids, attention_mask=layers.filled(lengths, ids.shape[1]))
        return layers.mean(states.last_hidden_state, lengths)


SPACE: dict[str, list[Any]] = {"k": [1, 3], "activation": ["relu", "tanh"]}

REMEMBERED_BYTES = 2**30


@dataclass(frozen=True)
class Settings(Filtering):
    min_kernel: int = within(1, 32, 1)
    max_kernel: int = within(1, 32, 3)
    k: int = within(1, 64, 2)
    sentences: str | None = None  # a skip-thought file, or a transformer's folder or name
    channels: Literal["auto", "static", "nonstatic"] = "auto"
    vocabulary: int = within(1, 2_000_000, 20_000)  # these three for a new skip-thought encoder
    min_count: int = within(1, 1_000_000, 2)
    dimensions: int = within(2, 1024, 128)

    @property
    def training_defaults(self) -> TrainingDefaults:
        return TrainingDefaults(
            lr=2e-3, effort=450, noise=0
        )  # noise would change the sentences at every step

    @property
    def vocabulary_spec(self) -> VocabularySpec:
        size, least, dimensions = self.vocabulary, self.min_count, self.dimensions
        return VocabularySpec(size, least, 1, True, dimensions, "skipthought", self.sentences)


class DocCNN(base.Network):
    def __init__(
        self, settings: Settings, encoder: Vocabulary | TransformerTokenizer, classes: int
    ) -> None:
        super().__init__()
        self.sentences = (
            Transformer(encoder)
            if isinstance(encoder, TransformerTokenizer)
            else SkipThought(encoder)
        )
        pretrained = isinstance(encoder, TransformerTokenizer)
        self.static = pretrained if settings.channels == "auto" else settings.channels == "static"
        self.sentences.requires_grad_(not self.static)
        self.convnet = ConvNet(settings, self.sentences.dimensions, classes)
        self.remembered: dict[bytes, Tensor] = {}

    def forward(self, ids: Ragged) -> Tensor:
        sentences, documents = self.sentences.split(ids)
        recall = self.static and self.training and len(sentences)
        vectors = self._recall(sentences) if recall else self.sentences(sentences)
        vectors = F.layer_norm(vectors, vectors.shape[1:]) / 4  # the scale of word vectors
        return layers.each_document(self.convnet, vectors, documents)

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

    def pretrained_parameters(self) -> Iterable[Tensor]:
        return self.sentences.parameters() if isinstance(self.sentences, Transformer) else ()
