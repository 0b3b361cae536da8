"""Kar and Jantre's model of documents: Kim's ConvNet, over a vector for each sentence.

The vectors come from a skip-thought encoder or from a pretrained transformer.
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
from textray.models.kimcnn import ConvNet, ConvSettings
from textray.models.layers import WordVectors
from textray.text.ragged import Ragged
from textray.text.transformer_tokenizer import LONGEST_SENTENCE, TransformerTokenizer
from textray.text.vocabulary import SENTENCE_END, Vocabulary

TOKENS_AT_ONCE = 1024  # in one pass of a transformer

SPACE: dict[str, list[Any]] = {"k": [1, 3], "activation": ["relu", "tanh"]}

CACHE_BYTES = 2**30  # for the vectors of a static encoder


class SkipThought(nn.Module):
    """The sentence encoder of Kiros et al. (2015): the last state of a GRU."""

    def __init__(self, encoder: Vocabulary) -> None:
        super().__init__()
        self.dimensions = encoder.dimensions
        self.words = WordVectors(encoder.size, self.dimensions)
        self.gru = nn.GRU(self.dimensions, self.dimensions, batch_first=True)

    def split(self, ids: Ragged) -> tuple[Ragged, np.ndarray]:
        """Return the texts' sentences, and where each text starts among them."""
        return ids.split(SENTENCE_END, layers.LONGEST_SENTENCE)

    def forward(self, sentences: Ragged) -> Tensor:
        return layers.each_row(self._read, sentences, self.words.weight.device)

    def _read(self, ids: Tensor, lengths: Tensor) -> Tensor:
        return layers.last(self.gru(self.words(ids))[0], lengths)


class Transformer(nn.Module):
    """A pretrained sentence encoder: the mean of a transformer's last states.

    It is built from its config, and runs no stored code.
    """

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
        self.dimensions = config.hidden_size
        self.end = encoder.sentence_end

    def split(self, ids: Ragged) -> tuple[Ragged, np.ndarray]:
        """Return the texts' sentences, and where each text starts among them."""
        return ids.split(self.end, LONGEST_SENTENCE)

    def forward(self, sentences: Ragged) -> Tensor:
        # An empty row is added and dropped again, as a transformer cannot take a batch of none.
        rows = Ragged(sentences.values, np.append(sentences.offsets, sentences.offsets[-1]))
        return layers.each_row(self._read, rows, self.model.device, most=TOKENS_AT_ONCE)[:-1]

    def _read(self, ids: Tensor, lengths: Tensor) -> Tensor:
        states = self.model(ids, attention_mask=layers.length_mask(lengths, ids.shape[1]))
        return layers.mean(states.last_hidden_state, lengths)


@dataclass(frozen=True)
class Settings(ConvSettings):
    """The ConvNet's settings, and those of the sentence encoder."""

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
        # Noise would change the sentences at every step.
        return TrainingDefaults(lr=2e-3, effort=450, noise=0)

    @property
    def vocabulary_spec(self) -> VocabularySpec:
        return VocabularySpec(
            size=self.vocabulary,
            min_count=self.min_count,
            sentences=True,
            dimensions=self.dimensions,
            vectors="skipthought",
            source=self.sentences,
        )


class DocCNN(base.Network):
    """A sentence encoder, and a ConvNet over each document's sentence vectors."""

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
        self.cache: dict[bytes, Tensor] = {}

    def forward(self, ids: Ragged) -> Tensor:
        sentences, documents = self.sentences.split(ids)
        if self.static and self.training and len(sentences):
            vectors = self._cached_vectors(sentences)
        else:
            vectors = self.sentences(sentences)
        vectors = F.layer_norm(vectors, vectors.shape[1:]) / 4  # the scale of word vectors
        return layers.each_document(self.convnet, vectors, documents)

    def adopt(self, pretrained: dict[str, Tensor]) -> None:
        self.sentences.load_state_dict(pretrained)

    def pretrained_parameters(self) -> Iterable[Tensor]:
        return self.sentences.parameters() if isinstance(self.sentences, Transformer) else ()

    def _cached_vectors(self, sentences: Ragged) -> Tensor:
        """Return a static encoder's vectors, computing each only once as far as there is room."""
        keys = [row.tobytes() for row in np.split(sentences.values, sentences.offsets[1:-1])]
        new = np.flatnonzero([key not in self.cache for key in keys])
        vectors = self.sentences.eval()(sentences.take(new))
        found = dict(zip((keys[i] for i in new), vectors, strict=True))
        if len(self.cache) * (4 * vectors.shape[1] + 1024) < CACHE_BYTES:
            self.cache |= found
        return torch.stack([found[key] if key in found else self.cache[key] for key in keys])
