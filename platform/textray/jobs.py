"""A job is a command written down: one record for each verb."""

from dataclasses import dataclass, field
from typing import Any

from textray.errors import require
from textray.settings import (
    Device,
    Hardware,
    Precision,
    Quantizing,
    Reading,
    Recipe,
    Recovery,
    Splitting,
)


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
    model: str = "vdcnn"
    shape: Any  # the family's own settings
    name: str | None = None
    from_: str | None = None  # a model whose weights to start from
    test: tuple[str, ...] = ()
    reading: Reading = field(default_factory=Reading)
    splitting: Splitting = field(default_factory=Splitting)
    quantizing: Quantizing = field(default_factory=Quantizing)
    training: Recipe = field(default_factory=Recipe)
    hardware: Hardware = field(default_factory=Hardware)
    recovery: Recovery = field(default_factory=Recovery)
    given: frozenset[str] = frozenset()  # the settings that the user chose


@dataclass(frozen=True, kw_only=True)
class EvaluateJob:
    model: str
    data: tuple[str, ...]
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
    device: Device = "auto"
