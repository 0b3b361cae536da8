"""What a family's file defines: its settings, how it likes to be trained, and its network."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

import torch.nn.functional as F
from torch import Tensor, nn

from textray.errors import require
from textray.text.ragged import Examples

MARGIN = 3  # of the hinge, in logits: a text that lies on it gets 95% against one rival


@dataclass(frozen=True)
class TrainingDefaults:
    """A family's part of the default recipe."""

    lr: float = 1e-3
    effort: float = 1250  # epochs, times the root of the rows
    most_epochs: int = 30
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    noise: float = 0.05
    most_batch: int = 4096  # rows, to which the default batch grows with the corpus

    @classmethod
    def at_width(cls, width: float) -> Self:
        """A slim layer sums fewer inputs, and needs larger steps."""
        return cls(lr=min(1e-3 / width, 8e-3))


@dataclass(frozen=True)
class VocabularySpec:
    """What a word model needs made before it trains: a vocabulary, and perhaps vectors."""

    size: int
    min_count: int
    ngrams: int = 1
    sentences: bool = False
    dimensions: int = 0
    vectors: Literal["word2vec", "skipthought"] | None = None  # trained on the corpus, unless:
    source: str | None = None  # where they are to be had


def within(low: float, high: float, default: float | None) -> Any:
    """A numeric setting of a shape."""
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class ModelSettings:
    def __post_init__(self) -> None:
        for setting in filter(lambda setting: setting.metadata, fields(self)):
            value, (low, high) = getattr(self, setting.name), setting.metadata["range"]
            require(
                value is None or low <= value <= high,
                f"{setting.name} must be from {low:,} to {high:,}.",
            )

    @property
    def training_defaults(self) -> TrainingDefaults:
        return TrainingDefaults()

    @property
    def vocabulary_spec(self) -> VocabularySpec | None:
        return None

    def suited_to(self, rows: int, classes: int) -> Self:
        """With the settings filled in that depend on the corpus."""
        return self


class Network(nn.Module):
    """Ids in and logits out. Before its first step, it is given the next three calls."""

    hinge_loss = False  # whether it learns as an SVM does
    rounding_sensitive = False  # whether other rounding changes what it picks, and so its answers
    least_batch = 0  # the ids to score at once, if the device's usual batch is too small

    def initialise(self, paper: bool) -> None:
        """Draw the weights, where torch's own way does not suit."""

    def adopt(self, pretrained: dict[str, Tensor]) -> None:
        """Take the vectors that the shape's vocabulary_spec asked for."""
        raise NotImplementedError

    def observe(self, corpus: Iterable[Examples]) -> None:
        """Gather statistics of the training rows."""

    def losses(self, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        if not self.hinge_loss:
            return F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        hinges = F.multi_margin_loss(logits, labels, margin=MARGIN, reduction="none")
        return hinges * logits.shape[1] / MARGIN  # torch takes the mean over the classes

    def pretrained_parameters(self) -> Iterable[Tensor]:
        """Pretrained weights that a step of the usual size would wreck."""
        return ()


class CharacterNetwork(Network):
    length: int  # of the padded rows

    @property
    def table(self) -> Tensor:
        """The weights that characters select."""
        raise NotImplementedError

    def on_padded(self, ids: Tensor) -> Tensor:  # [rows, length] -> [rows, classes]
        return self(ids)


def frozen(tensor: Tensor) -> nn.Parameter:
    """A weight that no optimiser changes, and that counts among the parameters."""
    return nn.Parameter(tensor, requires_grad=False)
