"""What a family's file defines: its settings, how it likes to be trained, and its network."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

import torch.nn.functional as F
from torch import Tensor, nn

from textray.errors import require
from textray.text.ragged import Examples

MARGIN = 3  # of the hinge, in logits: a text that lies on it gets 95% against one other class
MAX_WEIGHTS = 2**29  # in one table

# Learning rates, as multiples of the schedule's. A character's row of the table sums few inputs
# and a dense unit thousands. At one common rate the table hardly moves while the dense units die,
# which is how character networks stick at chance.
TABLE_SCALE, DENSE_SCALE = 12, 0.3
NORMALISED_SCALE = 4  # batch norm undoes a kernel's growth, so it can take longer steps
PRETRAINED_SCALE = 0.02

OptimiserName = Literal["adamw", "muon", "row_adagrad"]
AddUp = Callable[[Tensor], Tensor]  # turns counts of some training rows into those of them all


def alone(counts: Tensor) -> Tensor:
    """Return the counts as they are. This is the `AddUp` of one who has seen all the rows."""
    return counts


@dataclass(frozen=True)
class TrainingDefaults:
    """A family's part of the default recipe."""

    lr: float = 1e-3
    effort: float = 1250  # the default number of epochs is this over the square root of the rows
    most_epochs: int = 30
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    noise: float = 0.05
    most_batch: int = 4096  # rows, to which the default batch grows with the corpus

    @classmethod
    def at_width(cls, width: float) -> Self:
        """Return the defaults for a network of this width.

        A slim layer sums fewer inputs, and needs larger steps.
        """
        return cls(lr=min(1e-3 / width, 8e-3))


@dataclass(frozen=True)
class VocabularySpec:
    """What a word model needs made before it trains: a vocabulary, and perhaps vectors."""

    size: int
    min_count: int
    ngrams: int = 1
    sentences: bool = False
    dimensions: int = 0
    vectors: Literal["word2vec", "skipthought"] | None = None  # the kind of vectors, if any
    source: str | None = None  # a file or model to read them from; None trains them on the corpus


def within(low: float, high: float, default: float | None) -> Any:
    """Declare a numeric setting, with the range that it must lie in."""
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class ModelSettings:
    """The base of each family's `Settings`. It checks the ranges that `within` declares."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            if "range" not in setting.metadata:
                continue
            value = getattr(self, setting.name)
            low, high = setting.metadata["range"]
            require(
                value is None or low <= value <= high,
                f"{setting.name} must be from {low:,} to {high:,}.",
            )

    @property
    def training_defaults(self) -> TrainingDefaults:
        """How a model with these settings trains, where the user does not say."""
        return TrainingDefaults()

    @property
    def vocabulary_spec(self) -> VocabularySpec | None:
        """The vocabulary that the model needs, or None if it needs none."""
        return None

    def suited_to(self, rows: int, classes: int) -> Self:
        """Return a copy in which the settings that depend on the corpus are filled in."""
        return self

    def note_on_rows(self, rows: int) -> str | None:
        """Say how much of so many training rows the model uses, if that is not all."""
        return None


@dataclass(frozen=True)
class ParameterGroup:
    """Weights that train alike, and the optimiser that they take. `training/` builds it."""

    optimiser: OptimiserName
    parameters: list[Tensor]
    weight_decay: float
    scale: float = 1  # its learning rate, as a multiple of the schedule's
    damping: float = 0  # for "row_adagrad": summed gradients below this count as in SGD


class WeightTable(nn.Embedding):
    """A row of weights for each word or hash, which starts at zero.

    A step touches few rows, and costs only those. `rate` and `damping` are for its optimiser.
    """

    def __init__(self, rows: int, width: int, rate: float = 1, damping: float = 1) -> None:
        check_table_size(rows, width)
        super().__init__(rows, width, sparse=True)
        self.rate = rate
        self.damping = damping

    def reset_parameters(self) -> None:
        """Start at zero, and not at torch's random weights."""
        nn.init.zeros_(self.weight)


class Network(nn.Module):
    """A classifier that takes ids and returns logits.

    Before the first step, training calls `initialise`, `adopt` if there are vectors, and `observe`.
    """

    hinge_loss = False  # whether it learns as an SVM does
    rounding_sensitive = False  # whether other rounding changes what it picks, and so its answers
    least_batch = 0  # the ids to score at once, if the device's usual batch is too small
    counts_rows = False  # whether `observe` only counts, so that workers can share the rows out
    exports_to_onnx = False  # whether it has `on_padded`, and `standalone.py` can encode for it

    def on_padded(self, ids: Tensor) -> Tensor:  # [rows, length] -> [rows, classes]
        """Return the logits of padded rows. This is the function that is exported to ONNX."""
        raise NotImplementedError

    def initialise(self, paper: bool) -> None:
        """Draw the starting weights, where torch's defaults do not suit."""

    def adopt(self, pretrained: dict[str, Tensor]) -> None:
        """Take the pretrained weights that the settings' `vocabulary_spec` asked for."""
        raise NotImplementedError

    def observe(self, corpus: Iterable[Examples], add_up: AddUp = alone) -> None:
        """Gather statistics of the training rows."""

    def losses(self, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """Return each row's loss: cross-entropy, or else the hinge loss."""
        if not self.hinge_loss:
            return F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        hinges = F.multi_margin_loss(logits, labels, margin=MARGIN, reduction="none")
        return hinges * logits.shape[1] / MARGIN  # torch takes the mean over the classes

    def pretrained_parameters(self) -> Iterable[Tensor]:
        """Return the pretrained weights that a step of the usual size would wreck."""
        return ()

    def trained_weights(self) -> tuple[list[WeightTable], list[Tensor]]:
        """Return what training changes: the tables, and all the other weights."""
        tables = [
            module
            for module in self.modules()
            if isinstance(module, WeightTable) and module.weight.requires_grad
        ]
        in_tables = {table.weight for table in tables}
        return tables, [w for w in self.parameters() if w.requires_grad and w not in in_tables]

    def parameter_groups(self, weight_decay: float) -> list[ParameterGroup]:
        """Return how the default recipe trains each weight.

        Checkpoints store optimiser state by position, so the order of the groups, and of the
        weights in them, must never change.
        """
        tables, others = self.trained_weights()
        groups = []
        if others:
            is_pretrained = set(self.pretrained_parameters())
            fresh = [weight for weight in others if weight not in is_pretrained]
            pretrained = [weight for weight in others if weight in is_pretrained]
            groups.append(ParameterGroup("adamw", fresh, weight_decay))
            groups.append(ParameterGroup("adamw", pretrained, weight_decay, scale=PRETRAINED_SCALE))
        for table in tables:
            groups.append(
                ParameterGroup(
                    "row_adagrad",
                    [table.weight],
                    weight_decay=weight_decay / table.rate,
                    scale=table.rate,
                    damping=table.damping,
                )
            )
        return groups


class CharacterNetwork(Network):
    """A network that looks characters up in a table, and convolves them."""

    exports_to_onnx = True
    length: int  # of the padded rows

    @property
    def table(self) -> Tensor:
        """The weights that characters select."""
        raise NotImplementedError

    def on_padded(self, ids: Tensor) -> Tensor:
        return self(ids)

    def parameter_groups(self, weight_decay: float) -> list[ParameterGroup]:
        others: list[Tensor] = [weight for weight in self.parameters() if weight is not self.table]
        biases = [weight for weight in others if weight.dim() == 1]
        dense = [weight for weight in others if weight.dim() == 2]
        kernels = [weight for weight in others if weight.dim() == 3]
        has_norm = any(isinstance(layer, nn.BatchNorm1d) for layer in self.modules())
        return [
            ParameterGroup("adamw", [self.table], weight_decay / TABLE_SCALE, scale=TABLE_SCALE),
            ParameterGroup("adamw", dense, weight_decay, scale=DENSE_SCALE),
            ParameterGroup("adamw", biases, weight_decay=0, scale=DENSE_SCALE),
            ParameterGroup(
                "muon", kernels, weight_decay, scale=NORMALISED_SCALE if has_norm else 1
            ),
        ]


def check_table_size(rows: int, width: int) -> None:
    """Refuse a table that is too large to hold, before any memory is taken for it."""
    require(
        rows * width <= MAX_WEIGHTS,
        f"A table of {rows:,} x {width:,} weights is above the limit of {MAX_WEIGHTS:,}. "
        "Lower vocabulary, buckets or memory.",
    )


def frozen(tensor: Tensor) -> nn.Parameter:
    """Wrap a tensor as a weight that no optimiser changes, but that counts as a parameter."""
    return nn.Parameter(tensor, requires_grad=False)
