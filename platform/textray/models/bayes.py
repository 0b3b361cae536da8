"""Naive Bayes on whether a text has each hashed word n-gram.

Its weights are counted, not learned, so it errs on other rows than a trained model does, and is
worth more in a blend than alone. Training sets only how far to trust it, and each class's bias.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models import bags, base
from textray.models.bags import Bags, HashingSettings
from textray.models.base import TrainingDefaults, check_table_size, within
from textray.text.encoder import Encoder
from textray.text.ragged import Examples, Ragged
from textray.text.token_bytes import Hashed

SPACE: dict[str, list[Any]] = {"ngrams": [1, 2, 3], "smoothing": [0.1, 0.3, 1.0]}


@dataclass(frozen=True)
class Settings(HashingSettings):
    """How long the word n-grams may be, and how their counts are smoothed."""

    ngrams: int = within(1, 8, 2)
    smoothing: float = within(0.001, 100, 0.3)  # uses added to the count of a class of mean size

    @property
    def training_defaults(self) -> TrainingDefaults:
        return replace(bags.TRAINING_DEFAULTS, lr=0.003, most_epochs=2)


class Bayes(base.Network):
    """A counted table of each n-gram's evidence for each class, under a learned scale and bias."""

    least_batch = 2**20
    counts_rows = True

    def __init__(self, settings: Settings, encoder: Encoder, classes: int) -> None:
        super().__init__()
        assert settings.buckets
        check_table_size(settings.buckets, classes)
        self.settings = settings
        self.evidence = base.frozen(torch.zeros(settings.buckets, classes))
        self.trust = nn.Parameter(torch.ones(1))
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, ids: Ragged) -> Tensor:
        """Return the logits.

        Evidence is divided by the root of the number of n-grams, as they are far from independent.
        """
        present = self._features(ids)
        return self.trust * present.times(self.evidence) / present.norms() + self.bias

    def observe(self, corpus: Iterable[Examples], add_up: base.AddUp = base.alone) -> None:
        uses = self.evidence.data.zero_()  # [buckets, classes]
        for batch in corpus:
            classes = F.one_hot(torch.tensor(batch.labels).long(), len(self.bias)).to(uses)
            uses.index_add_(0, *self._features(batch.ids).sums_by_feature(classes))
        uses.copy_(add_up(uses))
        sizes = uses.sum(dim=0).clamp(min=1)
        uses.div_(sizes / sizes.mean()).add_(self.settings.smoothing).log_()
        uses.sub_(uses.mean(dim=1, keepdim=True))

    def _features(self, ids: Ragged) -> Bags:
        ngrams = Hashed(ids).word_ngrams(range(1, self.settings.ngrams + 1), len(self.evidence))
        counts = Bags.counting(ngrams, self.evidence)
        return counts.with_values(counts.values.sign())
