"""A bag of words under a logistic or SVM head."""

from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

from textray.models import bags, base
from textray.models.bags import Bags
from textray.models.base import TrainingDefaults, VocabularySpec, within
from textray.text.encoder import Encoder
from textray.text.ragged import Ragged
from textray.text.vocabulary import UNKNOWN

SPACE: dict[str, list[Any]] = {"features": ["onehot", "counts"], "head": ["logistic", "svm"]}


@dataclass(frozen=True)
class Settings(base.ModelSettings):
    """Which words count, how they are counted, and the head."""

    features: Literal["onehot", "counts"] = "onehot"
    head: bags.Head = "logistic"
    vocabulary: int = within(1, 2_000_000, 50_000)
    min_count: int = within(1, 1_000_000, 1)

    @property
    def training_defaults(self) -> TrainingDefaults:
        return bags.TRAINING_DEFAULTS

    @property
    def vocabulary_spec(self) -> VocabularySpec:
        return VocabularySpec(self.vocabulary, self.min_count)


class BagOfWords(bags.Linear):
    """A linear classifier on which words a text has, or on how often it has them."""

    def __init__(self, settings: Settings, encoder: Encoder, classes: int) -> None:
        super().__init__(encoder.size, classes, settings.head)
        self.onehot = settings.features == "onehot"

    def forward(self, ids: Ragged) -> Tensor:
        counts = Bags.counting(ids.without(UNKNOWN), self.weights.weight)
        return self.logits_of(counts.with_values(counts.values.sign()) if self.onehot else counts)
