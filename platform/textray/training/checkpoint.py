"""A run's state in one file, which is replaced whole: weights, optimisers, and how far it is.

The step number stands for the rest. The rate, the batch, the noise and dropout all follow from it.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

import safetensors.torch
from torch import Tensor

from textray.inference.config import ModelConfig, StoredModel
from textray.storage.paths import (
    AnyPath,
    document,
    parse_document,
    read_metadata,
    under,
    write_file,
)
from textray.training.metrics import Metrics

FORMAT_VERSION = 2
CHECKPOINT_FILE = "state.safetensors"


@dataclass(frozen=True)
class Validated:
    """The result of one validation. It is also the event that reports it."""

    step: int
    metrics: Metrics
    best: bool  # and so saved


@dataclass(frozen=True)
class Progress:
    """How far a training is, as of its checkpoint."""

    step: int = 0
    best: Validated | None = None
    last: Validated | None = None
    stale: int = 0  # validations since the best
    finished: bool = False
    curve: dict[int, dict[str, float]] = field(default_factory=dict)  # each validation's, by step
    time_share: float = 0  # of the time limit, if there is one, that these steps took

    @classmethod
    def read(cls, folder: AnyPath) -> Self:
        """Read it without the weights. A folder with no checkpoint is at step 0."""
        if not (folder / CHECKPOINT_FILE).exists():
            return cls()
        content = parse_document(
            read_metadata(folder / CHECKPOINT_FILE)["progress"],
            folder / CHECKPOINT_FILE,
            FORMAT_VERSION,
        )
        content |= {key: _validated(content[key]) for key in ("best", "last")}
        content["curve"] = {int(step): point for step, point in content["curve"].items()}
        return cls(**content)


def save(folder: AnyPath, progress: Progress, state: dict[str, Tensor]) -> None:
    """Replace the checkpoint."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
    metadata = {"progress": document(FORMAT_VERSION, asdict(progress))}
    write_file(folder / CHECKPOINT_FILE, safetensors.torch.save(tensors, metadata))


def load(folder: AnyPath) -> dict[str, Tensor]:
    """Return the tensors that `save` was given."""
    return safetensors.torch.load((folder / CHECKPOINT_FILE).read_bytes())


def best_model(folder: AnyPath, config: ModelConfig) -> StoredModel:
    """Return the model that validated best.

    It is written just after the state, so the state stands in for it if a crash came between.
    """
    progress = Progress.read(folder)
    if progress.best and progress.best.step == progress.step:
        return StoredModel(config, safetensors.torch.save(under("network/", load(folder))))
    return StoredModel.read(folder)


def _validated(content: dict[str, Any] | None) -> Validated | None:
    if content is None:
        return None
    return Validated(content["step"], Metrics.from_json(content["metrics"]), content["best"])
