"""The table of model families."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from torch import nn

from textray.errors import require, suggest
from textray.models import charcnn, vdcnn
from textray.models.charcnn_fast import FastCharCNN
from textray.models.vdcnn_fast import FastVDCNN
from textray.text.encoder import Encoder


@dataclass(frozen=True)
class Family:
    shape: type  # the record of its own settings
    plain: Callable[[Any, int, int, int], Any]  # shape, symbols, length, classes -> network
    fast: Callable[[Any], nn.Module]  # wraps the plain network, and takes ragged ids
    encoder: Encoder  # the paper's
    lengths: range  # from which to fit one to a corpus
    space: dict[str, list[Any]]  # what `tune` searches unasked

    @property
    def settings(self) -> set[str]:
        return {field.name for field in fields(self.shape)}


FAMILIES = {
    "charcnn": Family(
        charcnn.Shape, charcnn.CharCNN, FastCharCNN, charcnn.ENCODER, charcnn.LENGTHS, charcnn.SPACE
    ),
    "vdcnn": Family(vdcnn.Shape, vdcnn.VDCNN, FastVDCNN, vdcnn.ENCODER, vdcnn.LENGTHS, vdcnn.SPACE),
}


def family(name: str) -> Family:
    require(name in FAMILIES, f"There is no model family {name!r}. {suggest(name, FAMILIES)}")
    return FAMILIES[name]
