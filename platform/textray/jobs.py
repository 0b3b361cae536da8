"""The jobs, and the settings that flags, job files and the Python API share.

A job is a command written down: one frozen record for each verb. Settings that belong together
form a section, which several jobs may have. A setting that is `None` is left to textray to choose.
"""

import math
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from textray.errors import require

Device = Literal["auto", "cpu", "gpu"]
EncoderKind = Literal["auto", "paper", "learned", "bytes", "pinyin"]
Precision = Literal["fp32", "bf16", "int8"]
TaskKind = Literal["full", "polarity"]

AUTO = "auto"  # as a model: try several families, and keep the best
MAX_TRIALS = 1000
FILE_SETTINGS = ("thesaurus", "vectors", "sentences")  # those of training that name a file
HUB_SETTINGS = ("sentences",)  # those that may name a model on the Hugging Face hub instead


def home() -> Path:
    """Return the folder where textray keeps its store, logs and caches: TEXTRAY_HOME."""
    name = os.environ.get("TEXTRAY_HOME") or "~/.textray"
    require("://" not in name, "TEXTRAY_HOME is a folder. For a bucket, set TEXTRAY_STORAGE.")
    return Path(name).expanduser().absolute()


@dataclass(frozen=True)
class Reading:
    """How to read the input files: their columns, character set and labelling task."""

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
        _check_positive(
            self, "validation_rows", "min_length", "max_length", "train_per_class", "test_per_class"
        )
        require(
            (self.min_length or 0) <= (self.max_length or math.inf),
            "min_length cannot be above max_length.",
        )
        require(0 <= self.max_errors <= 1, "max_errors is a share: use 0 to 1, such as 0.1.")


@dataclass(frozen=True)
class EncoderSettings:
    """How a text becomes ids: the kind of encoder, and the length at which a text is cut."""

    encoder: EncoderKind = "auto"
    length: int | None = None

    def __post_init__(self) -> None:
        _check_positive(self, "length")


@dataclass(frozen=True)
class Recipe:
    """How a model is trained: for how long, at what rate, and with what augmentation."""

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
        _check_positive(
            self, "epochs", "epoch_steps", "batch_size", "lr", "validate_every", "patience"
        )
        _check_seed(self.seed)
        require(0 <= (self.weight_decay or 0) <= 10, "weight_decay must be from 0 to 10.")
        require(0 <= (self.noise or 0) < 1, "noise is a share of the text, such as 0.05.")
        if isinstance(self.class_weights, dict):
            weights = self.class_weights.values()
            require(all(0 < w < math.inf for w in weights), "Class weights must be above 0.")


@dataclass(frozen=True)
class Hardware:
    """Where a job runs: how many workers, on which kind of device, and on which cluster."""

    workers: int | None = None
    device: Device = "auto"
    address: str | None = None
    wait_minutes: float = 15  # for nodes to come up, or a tracking server to come back

    def __post_init__(self) -> None:
        _check_positive(self, "workers", "wait_minutes")


@dataclass(frozen=True)
class Recovery:
    """How a training run outlives a failure. None of it changes the model."""

    storage: str | None = None  # for shards and checkpoints
    fresh: bool = False
    checkpoint_seconds: float = 300
    retries: int = 3  # since the last checkpoint

    def __post_init__(self) -> None:
        _check_positive(self, "checkpoint_seconds")
        require(self.retries >= 0, "retries cannot be below 0.")


@dataclass(frozen=True)
class SearchLimits:
    """How much a search may spend, and how."""

    trials: int | None = None
    budget: float | None = None  # seconds
    sample: int | None = None  # training rows
    grace: float = 0.25  # the share of its rows that a trial sees before it may be stopped
    concurrent: int | None = None  # trials

    def __post_init__(self) -> None:
        _check_positive(self, "trials", "budget", "sample", "concurrent")
        require((self.trials or 0) <= MAX_TRIALS, f"trials cannot be above {MAX_TRIALS:,}.")
        require(0.01 <= self.grace <= 1, "grace is a share: use 0.01 to 1, where 1 stops no trial.")


@dataclass(frozen=True)
class Embedding:
    """How `embed` trains word vectors or a sentence encoder."""

    method: Literal["cbow", "skipgram", "skipthought"] = "cbow"
    dimensions: int = 100
    window: int = 5
    min_count: int = 5
    vocabulary: int | None = None
    phrases: bool = False
    epochs: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        _check_positive(self, "window", "min_count", "epochs")
        require(2 <= self.dimensions <= 1024, "dimensions must be from 2 to 1,024.")
        require(2 <= self.most_words <= 2_000_000, "vocabulary must be from 2 to 2,000,000.")
        _check_seed(self.seed)

    @property
    def most_words(self) -> int:
        """The largest size of the vocabulary: the user's, or else the method's default."""
        if self.vocabulary is not None:
            return self.vocabulary
        return 20_000 if self.method == "skipthought" else 500_000


@dataclass(frozen=True)
class Probing:
    """The tests to put word vectors to: neighbours, analogies and judged similarities."""

    near: tuple[str, ...] = ()  # words whose neighbours to show
    analogies: str | None = None
    wordsim: str | None = None


@dataclass(frozen=True, kw_only=True)
class InspectJob:
    """Show what would be read from some files."""

    data: tuple[str, ...]
    sample: int = 1_000_000  # the most records to read
    reading: Reading = field(default_factory=Reading)
    encoder_settings: EncoderSettings = field(default_factory=EncoderSettings)

    def __post_init__(self) -> None:
        require(self.sample > 0, "sample is a number of records, and must be above 0.")


@dataclass(frozen=True, kw_only=True)
class PrepareJob:
    """De-duplicate, split and shuffle a corpus into a folder."""

    data: tuple[str, ...]
    out: str
    validation: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    overwrite: bool = False
    address: str | None = None
    reading: Reading = field(default_factory=Reading)
    splitting: Splitting = field(default_factory=Splitting)


@dataclass(frozen=True, kw_only=True)
class TrainJob:
    """Train a classifier, and register it."""

    data: tuple[str, ...]
    model: str = AUTO
    model_settings: Any  # the family's own settings
    name: str | None = None
    from_: str | None = None  # a model whose weights to start from
    validation: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    budget: float | None = None  # seconds
    quote_texts: bool = False  # in the report that goes to MLflow
    reading: Reading = field(default_factory=Reading)
    splitting: Splitting = field(default_factory=Splitting)
    encoder_settings: EncoderSettings = field(default_factory=EncoderSettings)
    training: Recipe = field(default_factory=Recipe)
    hardware: Hardware = field(default_factory=Hardware)
    recovery: Recovery = field(default_factory=Recovery)
    given: frozenset[str] = frozenset()  # the settings that the user chose

    def __post_init__(self) -> None:
        require(
            self.budget is None or self.budget > 0, f"budget must be above 0, not {self.budget}."
        )

    def changes(self) -> dict[str, Any]:
        """Return the settings that decide the model, where they are not the defaults."""
        sections = (
            self.model_settings,
            self.reading,
            self.splitting,
            self.encoder_settings,
            self.training,
        )
        return {
            setting.name: getattr(section, setting.name)
            for section in sections
            for setting in fields(section)
            if getattr(section, setting.name) != setting.default
        }


@dataclass(frozen=True)
class Range:
    """An interval for a search to draw from. If its ends are `int`, it has whole numbers only."""

    low: float
    high: float

    @property
    def logarithmic(self) -> bool:
        """Whether to draw on a log scale: the range is positive, and spans a factor of ten."""
        return 0 < 10 * self.low <= self.high

    def __str__(self) -> str:
        return f"{self.low:g}..{self.high:g}"


Space = dict[str, list[Any] | Range]


@dataclass(frozen=True, kw_only=True)
class TuneJob:
    """Search a space of settings, and register the best model."""

    bases: dict[str, TrainJob]  # for each family, the settings that are not searched
    space: Space
    limits: SearchLimits

    @property
    def common(self) -> TrainJob:
        """One of the bases, to read the shared settings from. They differ only in their network."""
        return next(iter(self.bases.values()))


@dataclass(frozen=True, kw_only=True)
class EvaluateJob:
    """Measure a model on labelled files."""

    model: str
    data: tuple[str, ...]
    report: str | None = None
    precision: Precision = "fp32"
    reading: Reading = field(default_factory=Reading)
    hardware: Hardware = field(default_factory=Hardware)


@dataclass(frozen=True, kw_only=True)
class ScoreJob:
    """Label every record of some files, to a folder of Parquet parts."""

    model: str
    data: tuple[str, ...]
    out: str
    keep: tuple[str, ...] = ()
    overwrite: bool = False
    max_errors: float = 0.05
    precision: Precision = "fp32"
    reading: Reading = field(default_factory=Reading)
    hardware: Hardware = field(default_factory=Hardware)

    def __post_init__(self) -> None:
        require(0 <= self.max_errors <= 1, "max_errors is a share: use 0 to 1, such as 0.05.")


@dataclass(frozen=True, kw_only=True)
class PredictJob:
    """Label a few texts in this process."""

    model: str
    texts: tuple[str | None, ...]
    explain: bool = False
    device: Device = "auto"


@dataclass(frozen=True, kw_only=True)
class ExportJob:
    """Write a model to a folder that needs no MLflow."""

    model: str
    out: str
    format: Literal["folder", "onnx"] = "folder"
    with_hashes: bool = False  # those that tell whether a text was trained on
    overwrite: bool = False


@dataclass(frozen=True, kw_only=True)
class EmbedJob:
    """Train word vectors or a sentence encoder."""

    data: tuple[str, ...]
    out: str
    overwrite: bool = False
    threads: int | None = None  # of word2vec; by default one for each CPU
    device: Device = "auto"  # of skip-thought
    reading: Reading = field(default_factory=Reading)
    embedding: Embedding = field(default_factory=Embedding)
    probing: Probing = field(default_factory=Probing)

    def __post_init__(self) -> None:
        require(self.threads is None or 0 < self.threads <= 256, "threads must be from 1 to 256.")


@dataclass(frozen=True, kw_only=True)
class ProbeJob:
    """Test a file of word vectors."""

    vectors: str
    probing: Probing = field(default_factory=Probing)


Job = (
    InspectJob
    | PrepareJob
    | TrainJob
    | TuneJob
    | EvaluateJob
    | ScoreJob
    | PredictJob
    | ExportJob
    | EmbedJob
    | ProbeJob
)


def _check_positive(settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        require(value is None or 0 < value < math.inf, f"{name} must be above 0, not {value}.")


def _check_seed(seed: int) -> None:
    require(0 <= seed < 2**32, "seed must be from 0 to 4294967295.")
