"""The settings that flags, job files and the Python API share. `None` means: work it out."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from textray.errors import require

Device = Literal["auto", "cpu", "gpu"]
EncoderKind = Literal["auto", "paper", "learned", "bytes", "pinyin"]
Precision = Literal["fp32", "bf16", "int8"]
TaskKind = Literal["full", "polarity"]

MAX_TRIALS = 1000
FILE_SETTINGS = ("thesaurus", "vectors", "sentences")  # those of training that name a file


def home() -> Path:
    name = os.environ.get("TEXTRAY_HOME") or "~/.textray"
    require("://" not in name, "TEXTRAY_HOME is a folder. For a bucket, set TEXTRAY_STORAGE.")
    return Path(name).expanduser().absolute()


@dataclass(frozen=True)
class Reading:
    text: tuple[str, ...] = ()
    label: str | None = None
    encoding: str | None = None
    task: TaskKind | None = None


@dataclass(frozen=True)
class Splitting:
    """Which rows of a corpus are used, and for what."""

    validation_rows: int = 20_000
    min_length: int | None = None  # characters
    max_length: int | None = None
    train_per_class: int | None = None
    test_per_class: int | None = None
    max_errors: float = 0.1  # the share of a file's records that may be malformed

    def __post_init__(self) -> None:
        _require_positive(
            self, "validation_rows", "min_length", "max_length", "train_per_class", "test_per_class"
        )
        require(
            (self.min_length or 0) <= (self.max_length or math.inf),
            "min_length cannot be above max_length.",
        )
        require(0 <= self.max_errors <= 1, "max_errors is a share: use 0 to 1, such as 0.1.")


@dataclass(frozen=True)
class Quantizing:
    encoder: EncoderKind = "auto"
    length: int | None = None

    def __post_init__(self) -> None:
        _require_positive(self, "length")


@dataclass(frozen=True)
class Recipe:
    recipe: Literal["default", "paper"] = "default"
    epochs: int | None = None
    epoch_steps: int | None = None
    batch_size: int | None = None  # over all workers
    lr: float | None = None
    weight_decay: float | None = None
    noise: float | None = None  # the share of characters or words hidden in training
    thesaurus: str | None = None  # a MyThes file, from which to swap words in training
    class_weights: Literal["balanced"] | dict[str, float] | None = None
    validate_every: int | None = None  # steps
    patience: int | None = None  # validations
    seed: int = 0

    def __post_init__(self) -> None:
        _require_positive(
            self, "epochs", "epoch_steps", "batch_size", "lr", "validate_every", "patience"
        )
        _require_seed(self.seed)
        require(0 <= (self.weight_decay or 0) <= 10, "weight_decay must be from 0 to 10.")
        require(0 <= (self.noise or 0) < 1, "noise is a share of the text, such as 0.05.")
        if isinstance(self.class_weights, dict):
            weights = self.class_weights.values()
            require(all(0 < w < math.inf for w in weights), "Class weights must be above 0.")


@dataclass(frozen=True)
class Hardware:
    workers: int | None = None
    device: Device = "auto"
    address: str | None = None
    wait_minutes: float = 15  # for nodes to come up, or a tracking server to come back

    def __post_init__(self) -> None:
        _require_positive(self, "workers", "wait_minutes")


@dataclass(frozen=True)
class Recovery:
    """How a training run outlives a failure. None of it changes the model."""

    storage: str | None = None  # for shards and checkpoints
    fresh: bool = False
    checkpoint_seconds: float = 300
    retries: int = 3  # since the last checkpoint

    def __post_init__(self) -> None:
        _require_positive(self, "checkpoint_seconds")
        require(self.retries >= 0, "retries cannot be below 0.")


@dataclass(frozen=True)
class Effort:
    """How much a search may spend, and how."""

    trials: int | None = None
    budget: float | None = None  # seconds
    sample: int | None = None  # training rows
    grace: float = 0.25  # the share of its rows that a trial sees before it may be stopped
    concurrent: int | None = None  # trials

    def __post_init__(self) -> None:
        _require_positive(self, "trials", "budget", "sample", "concurrent")
        require((self.trials or 0) <= MAX_TRIALS, f"trials cannot be above {MAX_TRIALS:,}.")
        require(0.01 <= self.grace <= 1, "grace is a share: use 0.01 to 1, where 1 stops no trial.")


@dataclass(frozen=True)
class Embedding:
    method: Literal["cbow", "skipgram", "skipthought"] = "cbow"
    dimensions: int = 100
    window: int = 5
    min_count: int = 5
    vocabulary: int | None = None
    phrases: bool = False
    epochs: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        _require_positive(self, "window", "min_count", "epochs")
        require(2 <= self.dimensions <= 1024, "dimensions must be from 2 to 1,024.")
        require(2 <= self.most_words <= 2_000_000, "vocabulary must be from 2 to 2,000,000.")
        _require_seed(self.seed)

    @property
    def most_words(self) -> int:
        unasked = 20_000 if self.method == "skipthought" else 500_000
        return unasked if self.vocabulary is None else self.vocabulary


@dataclass(frozen=True)
class Probing:
    near: tuple[str, ...] = ()  # words whose neighbours to show
    analogies: str | None = None
    wordsim: str | None = None


def _require_positive(settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        require(value is None or 0 < value < math.inf, f"{name} must be above 0, not {value}.")


def _require_seed(seed: int) -> None:
    require(0 <= seed < 2**32, "seed must be from 0 to 4294967295.")
