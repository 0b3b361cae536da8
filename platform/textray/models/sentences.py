"""Sentence encoders: a text's ids to a vector for each of its sentences."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from textray.models import sequences
from textray.models.tables import WordVectors
from textray.text.pieces import LONGEST_SENTENCE, Pieces
from textray.text.ragged import Ragged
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
        return ids.split(SENTENCE_END, sequences.LONGEST_SENTENCE)

    def forward(self, sentences: Ragged) -> Tensor:
        return sequences.each_row(self._read, sentences, self.words.weight.device)

    def _read(self, ids: Tensor, lengths: Tensor) -> Tensor:
        return sequences.last(self.gru(self.words(ids))[0], lengths)


class Transformer(nn.Module):
    """The mean of the last layer's states. It is built from its config, and runs no stored code."""

    def __init__(self, encoder: Pieces) -> None:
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
        vectors = sequences.each_row(self._read, padded, self.model.device, PIECES_AT_ONCE)
        return vectors[:-1]  # that was an empty row, as it cannot take a batch of none

    def _read(self, ids: Tensor, lengths: Tensor) -> Tensor:
        states = self.model(ids, attention_mask=sequences.filled(lengths, ids.shape[1]))
        return sequences.mean(states.last_hidden_state, lengths)
