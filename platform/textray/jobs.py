"""A job is a command written down: one record for each verb."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from textray.errors import require
from textray.settings import (
    Device,
    Effort,
    Embedding,
    Hardware,
    Precision,
    Probing,
    Quantizing,
    Reading,
    Recipe,
    Recovery,
    Splitting,
)

AUTO = "auto"  # no family, but a race of them


@dataclass(frozen=True, kw_only=True)
class InspectJob:
    data: tuple[str, ...]
    sample: int = 1_000_000  # the most records to read
    reading: Reading = field(default_factory=Reading)
    quantizing: Quantizing = field(default_factory=Quantizing)

    def __post_init__(self) -> None:
        require(self.sample > 0, "sample is a number of records, and must be above 0.")


@dataclass(frozen=True, kw_only=True)
class PrepareJob:
    data: tuple[str, ...]
    out: str
    test: tuple[str, ...] = ()
    overwrite: bool = False
    address: str | None = None
    reading: Reading = field(default_factory=Reading)
    splitting: Splitting = field(default_factory=Splitting)


@dataclass(frozen=True, kw_only=True)
class TrainJob:
    data: tuple[str, ...]
    model: str = AUTO
    shape: Any  # the family's own settings
    name: str | None = None
    from_: str | None = None  # a model whose weights to start from
    test: tuple[str, ...] = ()
    budget: float | None = None  # seconds
    quote_texts: bool = False  # in the report that goes to MLflow
    reading: Reading = field(default_factory=Reading)
    splitting: Splitting = field(default_factory=Splitting)
    quantizing: Quantizing = field(default_factory=Quantizing)
    training: Recipe = field(default_factory=Recipe)
    hardware: Hardware = field(default_factory=Hardware)
    recovery: Recovery = field(default_factory=Recovery)
    given: frozenset[str] = frozenset()  # the settings that the user chose

    def __post_init__(self) -> None:
        require(
            self.budget is None or self.budget > 0, f"budget must be above 0, not {self.budget}."
        )

    def changes(self) -> dict[str, Any]:
        """The settings that decide the model, where they are not the defaults."""
        sections = self.shape, self.reading, self.splitting, self.quantizing, self.training
        return {
            setting.name: getattr(section, setting.name)
            for section in sections
            for setting in fields(section)
            if getattr(section, setting.name) != setting.default
        }


@dataclass(frozen=True)
class Range:
    """Of whole numbers, if its ends are `int`."""

    low: float
    high: float

    @property
    def logarithmic(self) -> bool:
        return 0 < 10 * self.low <= self.high

    def __str__(self) -> str:
        return f"{self.low:g}..{self.high:g}"


Space = dict[str, list[Any] | Range]


@dataclass(frozen=True, kw_only=True)
class TuneJob:
    bases: dict[str, TrainJob]  # for each family, the settings that are not searched
    space: Space
    effort: Effort

    @property
    def common(self) -> TrainJob:
        """The bases differ in their networks alone."""
        return next(iter(self.bases.values()))


@dataclass(frozen=True, kw_only=True)
class EvaluateJob:
    model: str
    data: tuple[str, ...]
    report: str | None = None
    precision: Precision = "fp32"
    reading: Reading = field(default_factory=Reading)
    hardware: Hardware = field(default_factory=Hardware)


@dataclass(frozen=True, kw_only=True)
class ScoreJob:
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
    model: str
    texts: tuple[str, ...]
    explain: bool = False
    device: Device = "auto"


@dataclass(frozen=True, kw_only=True)
class ExportJob:
    model: str
    out: str
    format: Literal["folder", "onnx"] = "folder"
    overwrite: bool = False


@dataclass(frozen=True, kw_only=True)
class EmbedJob:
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
    vectors: str
    probing: Probing = field(default_factory=Probing)
