"""Train text classifiers from raw characters, and score large dumps to Parquet."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from textray.errors import TextrayError

if TYPE_CHECKING:
    from textray.api import (
        embed,
        evaluate,
        export,
        inspect,
        load,
        predict,
        prepare,
        probe,
        score,
        train,
        tune,
    )

__all__ = [
    "TextrayError",
    "embed",
    "evaluate",
    "export",
    "inspect",
    "load",
    "predict",
    "prepare",
    "probe",
    "score",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that the lower layers import without pydantic or Ray."""
    if name in __all__:
        return getattr(import_module("textray.api"), name)
    raise AttributeError(f"module 'textray' has no attribute {name!r}")
