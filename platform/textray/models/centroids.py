"""A text as the histogram of its words' k-means clusters, or as the mean of their vectors."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models import bags, base
from textray.models.bags import Bags, Neighbours
from textray.models.base import TrainingDefaults, VocabularySpec, within
from textray.models.layers import WordSettings
from textray.text.ragged import Examples, Ragged
from textray.text.vocabulary import Vocabulary

SPACE: dict[str, list[Any]] = {"features": ["histogram", "mean"], "head": ["logistic", "knn"]}

MEMORY_FLOATS = 2**25  # the most that `knn` stores by default


@dataclass(frozen=True)
class Settings(WordSettings):
    """How a text becomes a point, and the head that classifies it."""

    features: Literal["histogram", "mean"] = "histogram"
    clusters: int = within(2, 20_000, 5000)
    head: Literal[bags.Head, "knn"] = "logistic"
    neighbours: int = within(1, 1000, 10)
    memory: int | None = within(2, 1_000_000, None)  # the rows that `knn` keeps

    @property
    def training_defaults(self) -> TrainingDefaults:
        return replace(bags.TRAINING_DEFAULTS, lr=0.03, most_epochs=2 if self.head == "knn" else 10)

    @property
    def vocabulary_spec(self) -> VocabularySpec:
        return self._vocabulary_spec(pretrained=True)

    def suited_to(self, rows: int, classes: int) -> Self:
        if self.head != "knn":
            return self
        clusters = self.clusters if self.features == "histogram" else 0
        most = MEMORY_FLOATS // max(clusters, classes, 1024)
        return replace(self, memory=self.memory or min(rows, most))

    def note_on_rows(self, rows: int) -> str | None:
        if self.head == "knn" and self.memory and self.memory < rows:
            return (
                f"Its neighbours are an even sample of {self.memory:,} of the {rows:,} training "
                "rows. To keep more, raise memory."
            )
        return None


class Centroids(base.Network):
    """A linear or nearest-neighbour head on fixed features that come from word vectors."""

    def __init__(self, settings: Settings, encoder: Vocabulary, classes: int) -> None:
        super().__init__()
        self.settings = settings
        self.hinge_loss = settings.head == "svm"
        if settings.features == "mean":
            features = encoder.dimensions
            self.words = base.frozen(torch.zeros(encoder.size, features))
        else:  # each word's cluster, or the one after the last if it has no vector
            features = settings.clusters
            self.words = base.frozen(torch.full((encoder.size,), features))
        if settings.head == "knn":
            assert settings.memory
            self.head: nn.Module = Neighbours(
                settings.memory, features, classes, k=settings.neighbours
            )
        else:
            self.head = nn.Linear(features, classes)

    def forward(self, ids: Ragged) -> Tensor:
        return self.head(self._points(ids))

    def adopt(self, pretrained: dict[str, Tensor]) -> None:
        vectors = pretrained["vectors"]
        known = vectors.any(dim=1)
        directions = F.normalize(vectors[known] - vectors[known].mean(dim=0))
        if self.settings.features == "mean":
            self.words.data[known] = directions
            return
        from sklearn.cluster import KMeans  # only training needs it

        kmeans = KMeans(
            min(self.settings.clusters, len(directions)),
            init="random",
            n_init=1,
            max_iter=20,
            random_state=0,
        )
        self.words.data[known] = torch.from_numpy(kmeans.fit_predict(directions.numpy())).long()

    def observe(self, corpus: Iterable[Examples], add_up: base.AddUp = base.alone) -> None:
        if isinstance(self.head, Neighbours):
            self.head.remember((self._points(batch.ids), batch.labels) for batch in corpus)

    def _points(self, ids: Ragged) -> Tensor:  # [rows, features], of length 1
        words = Bags.listing(ids, self.get_parameter("head.bias"))
        if self.settings.features == "mean":
            return F.normalize(words.times(self.words))
        counts = words.values.new_zeros(len(ids), self.settings.clusters + 1)
        counts.index_put_((words.rows, self.words[words.features]), words.values, accumulate=True)
        return F.normalize(counts[:, :-1].log1p())
