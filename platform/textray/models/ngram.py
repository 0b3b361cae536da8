"""A linear model on hashed word and character n-grams.

It is TF-IDF with two changes. A feature's scale also grows with how unevenly the classes use it,
after Wang and Manning (2012). And characters are summed for each distinct word, and the words for
each text, so that a batch spells out a word once and not at every use.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from textray.models import bags, base
from textray.models.bags import Bags
from textray.models.base import TrainingDefaults, within
from textray.models.layers import WeightTable
from textray.text.encoder import Encoder
from textray.text.ragged import Examples, Ragged
from textray.text.token_bytes import Hashed

SPACE: dict[str, list[Any]] = {"ngrams": [2, 3], "characters": [0, 5], "lr": [1.0, 2.0, 4.0]}

SMOOTHING = 2  # uses added to each class's count and to its due, so a rare class says little
CHARACTER_WEIGHT = 0.7  # beside the words


@dataclass(frozen=True)
class Settings(bags.Hashing):
    ngrams: int = within(1, 8, 3)  # the most words in a feature
    characters: int = within(0, 12, 5)  # and the most characters, from 2

    @property
    def training_defaults(self) -> TrainingDefaults:
        return bags.TRAINING_DEFAULTS


class NGram(base.Network):
    least_batch = 2**20  # the more texts, the more words they share

    def __init__(self, settings: Settings, encoder: Encoder, classes: int) -> None:
        super().__init__()
        assert settings.buckets
        self.settings = settings
        self.weights = WeightTable(settings.buckets, classes)
        self.scales = base.frozen(torch.zeros(settings.buckets))  # 0 for a feature never seen

    def forward(self, ids: Ragged) -> Tensor:
        phrases, words, spellings = self._features(ids)
        phrases = phrases.sublinear().scaled(self.scales)
        words, spellings = words.sublinear(), spellings.scaled(self.scales)

        by_phrases = phrases.look_up(self.weights) / phrases.norms()
        by_word = spellings.look_up(self.weights)  # [distinct words, classes]
        by_characters = words.times(by_word) / words.scaled(spellings.norms()[:, 0]).norms()
        return by_phrases + CHARACTER_WEIGHT * by_characters

    def observe(self, corpus: Iterable[Examples]) -> None:
        rows, uses = 0, torch.zeros_like(self.weights.weight)  # [buckets, classes]
        for batch in corpus:
            phrases, words, spellings = self._features(batch.ids)
            labels = torch.tensor(batch.labels).long()
            classes = F.one_hot(labels, uses.shape[1]).to(uses)
            for bag, by_row in (phrases, classes), (spellings, words.having(classes)[1]):
                uses.index_add_(0, *bag.having(by_row))
            rows += len(batch)

        total, shares = uses.sum(dim=1), uses.sum(dim=0) / uses.sum()
        expected = torch.outer(total, shares).add_(SMOOTHING)
        lowest, highest = uses.add_(SMOOTHING).div_(expected).log_().aminmax(dim=1)
        seen = total > 0
        self.scales.data[seen] = (bags.idf(total, rows) * (highest - lowest).sqrt())[seen]

    def _features(self, ids: Ragged) -> tuple[Bags, Bags, Bags]:
        """Texts by word n-grams, texts by distinct words, and those by character n-grams."""
        hashed, buckets, like = Hashed(ids), len(self.scales), self.scales
        phrases = hashed.word_ngrams(range(1, self.settings.ngrams + 1), buckets)
        words, spellings = hashed.character_ngrams(range(2, self.settings.characters + 1), buckets)
        return (
            Bags.counting(phrases, like),
            Bags.counting(words, like),
            Bags.listing(spellings, like),
        )
