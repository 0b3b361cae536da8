"""A row of weights for each word or hash. A step touches few rows, and costs only those."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from textray.errors import require
from textray.models import base
from textray.models.base import Lexicon, within
from textray.text.ragged import PADDING

MAX_WEIGHTS = 2**29
RANDOM_STD, PRETRAINED_STD = 0.05, 0.25


def check_size(rows: int, width: int) -> None:
    require(
        rows * width <= MAX_WEIGHTS,
        f"A table of {rows:,} x {width:,} weights is above the limit of {MAX_WEIGHTS:,}. "
        "Lower vocabulary, buckets or memory.",
    )


class Table(nn.Embedding):
    """It starts at zero. `rate` and `damping` are for its optimiser, `RowAdagrad`."""

    def __init__(self, rows: int, width: int, rate: float = 1, damping: float = 1) -> None:
        check_size(rows, width)
        super().__init__(rows, width, sparse=True, _weight=torch.zeros(rows, width))
        self.rate, self.damping = rate, damping


def divide(network: nn.Module) -> tuple[list[Table], list[nn.Parameter]]:
    """What it trains: its tables, and all its other weights."""
    tables = [m for m in network.modules() if isinstance(m, Table) and m.weight.requires_grad]
    theirs = {table.weight for table in tables}
    return tables, [w for w in network.parameters() if w.requires_grad and w not in theirs]


class WordVectors(Table):
    def __init__(self, words: int, dimensions: int) -> None:
        super().__init__(words, dimensions, rate=30, damping=1e-3)
        self.padding_idx = PADDING
        self.weight.data[1:].normal_(std=RANDOM_STD)

    def adopt(self, vectors: Tensor) -> None:
        """Scaled, so that one recipe suits any file. A word that has no vector is all zeros."""
        known = vectors.any(dim=1)
        self.weight.data[known] = (
            vectors[known] * PRETRAINED_STD / vectors[known].square().mean().sqrt()
        )


@dataclass(frozen=True)
class WordShape(base.Shape):
    vocabulary: int = within(1, 2_000_000, 50_000)
    min_count: int = within(1, 1_000_000, 2)
    dimensions: int = within(2, 1024, 300)  # unless a file of vectors says
    vectors: str | None = None

    def _lexicon(self, pretrained: bool, sentences: bool = False) -> Lexicon:
        size, least, dimensions = self.vocabulary, self.min_count, self.dimensions
        if not pretrained:
            return Lexicon(size, least, 1, sentences, dimensions)
        return Lexicon(size, least, 1, sentences, dimensions, "word2vec", self.vectors)


class WordNetwork(base.Network):
    words: WordVectors

    def adopt(self, pretrained: dict[str, Tensor]) -> None:
        self.words.adopt(pretrained["vectors"])
