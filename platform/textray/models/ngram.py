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
from textray.models.base import TrainingDefaults, WeightTable, within
from textray.text.encoder import Encoder
from textray.text.ragged import Examples, Ragged
from textray.text.token_bytes import Hashed

SPACE: dict[str, list[Any]] = {"ngrams": [2, 3], "characters": [0, 5], "lr": [1.0, 2.0, 4.0]}

SMOOTHING = 2  # added to each class's actual and expected count, so a rare class says little
CHARACTER_WEIGHT = 0.7  # beside the words


@dataclass(frozen=True)
class Settings(bags.HashingSettings):
    """How long the word n-grams and the character n-grams may be."""

    ngrams: int = within(1, 8, 3)  # the most words in a feature
    characters: int = within(0, 12, 5)  # and the most characters, from 2

    @property
    def training_defaults(self) -> TrainingDefaults:
        return bags.TRAINING_DEFAULTS


class NGram(base.Network):
    """One table of weights for both kinds of n-gram, and a counted scale for each feature."""

    least_batch = 2**20  # the more texts, the more words they share
    counts_rows = True

    def __init__(self, settings: Settings, encoder: Encoder, classes: int) -> None:
        super().__init__()
        assert settings.buckets
        self.settings = settings
        self.weights = WeightTable(settings.buckets, classes)
        self.scales = base.frozen(torch.zeros(settings.buckets))  # 0 for a feature never seen

    def forward(self, ids: Ragged) -> Tensor:
        phrases, words, spellings = self._features(ids)
        phrases = phrases.sublinear().scaled(self.scales)
        words = words.sublinear()
        spellings = spellings.scaled(self.scales)

        by_phrases = phrases.look_up(self.weights) / phrases.norms()
        by_word = spellings.look_up(self.weights)  # [distinct words, classes]
        by_characters = words.times(by_word) / words.scaled(spellings.norms()[:, 0]).norms()
        return by_phrases + CHARACTER_WEIGHT * by_characters

    def observe(self, corpus: Iterable[Examples], add_up: base.AddUp = base.alone) -> None:
        rows = 0
        uses = torch.zeros_like(self.weights.weight)  # [buckets, classes]
        for batch in corpus:
            phrases, words, spellings = self._features(batch.ids)
            labels = torch.tensor(batch.labels).long()
            classes = F.one_hot(labels, uses.shape[1]).to(uses)
            _, classes_by_word = words.sums_by_feature(classes)
            uses.index_add_(0, *phrases.sums_by_feature(classes))
            uses.index_add_(0, *spellings.sums_by_feature(classes_by_word))
            rows += len(batch)
        uses = add_up(uses).to(uses)
        rows = int(add_up(torch.tensor(rows)))

        total = uses.sum(dim=1)
        shares = uses.sum(dim=0) / uses.sum()
        expected = torch.outer(total, shares).add_(SMOOTHING)
        lowest, highest = uses.add_(SMOOTHING).div_(expected).log_().aminmax(dim=1)
        seen = total > 0
        self.scales.data[seen] = (bags.idf(total, rows) * (highest - lowest).sqrt())[seen]

    def _features(self, ids: Ragged) -> tuple[Bags, Bags, Bags]:
        """Return texts by word n-grams, texts by distinct words, and words by character n-grams."""
        hashed = Hashed(ids)
        buckets = len(self.scales)
        phrases = hashed.word_ngrams(range(1, self.settings.ngrams + 1), buckets)
        words, spellings = hashed.character_ngrams(range(2, self.settings.characters + 1), buckets)
        return (
            Bags.counting(phrases, like=self.scales),
            Bags.counting(words, like=self.scales),
            Bags.listing(spellings, like=self.scales),
        )
