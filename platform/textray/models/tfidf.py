"""TF-IDF of words or n-grams, under a logistic or SVM head."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from textray.models import bags, base
from textray.models.bags import Bags
from textray.models.base import TrainingDefaults, VocabularySpec, within
from textray.text.encoder import Encoder
from textray.text.ragged import Examples, Ragged
from textray.text.vocabulary import UNKNOWN

SPACE: dict[str, list[Any]] = {"ngrams": [1, 2, 3], "head": ["logistic", "svm"]}


@dataclass(frozen=True)
class Settings(base.ModelSettings):
    """Which terms count, and the head."""

    ngrams: int = within(1, 5, 2)
    head: bags.Head = "logistic"
    vocabulary: int = within(1, 2_000_000, 500_000)
    min_count: int = within(1, 1_000_000, 2)

    @property
    def training_defaults(self) -> TrainingDefaults:
        return bags.TRAINING_DEFAULTS

    @property
    def vocabulary_spec(self) -> VocabularySpec:
        return VocabularySpec(self.vocabulary, self.min_count, self.ngrams)


class TfIdf(bags.Linear):
    """A linear classifier on sublinear term counts, scaled by inverse document frequency."""

    counts_rows = True

    def __init__(self, settings: Settings, encoder: Encoder, classes: int) -> None:
        super().__init__(encoder.size, classes, settings.head)
        self.idf = base.frozen(torch.ones(encoder.size))

    def forward(self, ids: Ragged) -> Tensor:
        return self.logits_of(self._counts(ids).sublinear().scaled(self.idf))

    def observe(self, corpus: Iterable[Examples], add_up: base.AddUp = base.alone) -> None:
        rows = 0
        rows_with_term = torch.zeros_like(self.idf, dtype=torch.int64)
        for batch in corpus:
            terms = self._counts(batch.ids)
            rows_with_term += torch.bincount(terms.features, minlength=len(self.idf))
            rows += len(batch)
        rows = int(add_up(torch.tensor(rows)))
        self.idf.data = bags.idf(add_up(rows_with_term).to(self.idf), rows)

    def _counts(self, ids: Ragged) -> Bags:
        return Bags.counting(ids.without(UNKNOWN), self.idf)
