"""A run's state in one file, which is replaced whole: weights, optimisers, and how far it is.

The step number stands for the rest. The rate, the batch, the noise and dropout all follow from it.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

import safetensors.torch
from torch import Tensor

from textray.console import say
from textray.inference import checksums
from textray.inference.checksums import CONFIG, Damaged
from textray.inference.config import WEIGHTS, ModelConfig, StoredModel
from textray.storage import paths
from textray.storage.paths import (
    AnyPath,
    document,
    parse_document,
    read_metadata,
    under,
    write_file,
)
from textray.training.metrics import Metrics

FORMAT_VERSION = 3
CHECKPOINT_FILE = "state.safetensors"
WAY_OUT = "The same command now trains that model from the start."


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
        path = folder / CHECKPOINT_FILE
        if not path.exists():
            return cls()
        try:
            stored = read_metadata(path)["progress"]
        except (ValueError, KeyError, TypeError):
            raise Damaged(f"{path} is damaged. {WAY_OUT}") from None
        content = parse_document(stored, path, FORMAT_VERSION)
        content |= {key: _validated(content[key]) for key in ("best", "last")}
        content["curve"] = {int(step): point for step, point in content["curve"].items()}
        return cls(**content)


def save(folder: AnyPath, progress: Progress, state: dict[str, Tensor]) -> None:
    """Replace the checkpoint."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
    metadata = {"progress": document(FORMAT_VERSION, asdict(progress))}
    write_file(
        folder / CHECKPOINT_FILE, checksums.save_tensors(safetensors.torch.save, tensors, metadata)
    )


def load(folder: AnyPath) -> dict[str, Tensor]:
    """Return the tensors that `save` was given."""
    return safetensors.torch.load(checksums.read_tensors(folder / CHECKPOINT_FILE, WAY_OUT))


def best_model(folder: AnyPath, config: ModelConfig) -> StoredModel:
    """Return the model that validated best.

    It is written just after the state, so the state stands in for it if a crash came between.
    """
    progress = Progress.read(folder)
    if progress.best and progress.best.step == progress.step:
        return StoredModel(config, safetensors.torch.save(under("network/", load(folder))))
    return StoredModel.read(folder)


def clear_damage(folder: AnyPath, needed: AnyPath) -> str | None:
    """Check a run's checkpoints before it resumes, and return the reason why it cannot, if any.

    A trial whose checkpoint is damaged loses it, and trains again. The run cannot do without the
    `needed` folder, or without the results of the trials that have ended.
    """
    names = paths.names_in(folder)
    if damaged := _damaged_part(folder, names):
        if folder == needed or CHECKPOINT_FILE not in names:
            return f"{damaged} is damaged"
        say(f"{damaged} is damaged, so that model trains from the start.", "yellow")
        paths.remove_folder(folder)
        return None
    for name in sorted(names):
        if (folder / name).is_dir() and (reason := clear_damage(folder / name, needed)):
            return reason
    return None


def _damaged_part(folder: AnyPath, names: set[str]) -> str | None:
    """Name the first damaged file of tensors in a folder, or its model if that is damaged."""
    for name in sorted(names - {WEIGHTS}):
        if name.endswith(".safetensors") and not checksums.is_whole((folder / name).read_bytes()):
            return str(folder / name)
    progress = Progress.read(folder)
    # The state stands in for a model of its own step.
    needs_model = progress.best.step != progress.step if progress.best else CONFIG in names
    if needs_model:
        try:
            StoredModel.read(folder)
        except (Damaged, FileNotFoundError):
            return f"the model in {folder}"
    return None


def _validated(content: dict[str, Any] | None) -> Validated | None:
    if content is None:
        return None
    return Validated(content["step"], Metrics.from_json(content["metrics"]), content["best"])
