"""A stored model: its weights, and everything else that turns a text into a label."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any, Self, get_args

from textray.corpus.origin import Origin
from textray.errors import require
from textray.places import Place
from textray.settings import Precision
from textray.stored import parse_document, write_document, write_file
from textray.text.alphabets import Alphabet
from textray.text.characters import Characters
from textray.text.encoder import Encoder
from textray.text.pieces import Pieces
from textray.text.spelling import Spelling
from textray.text.vocabulary import Vocabulary

FORMAT_VERSION = 4
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
ENCODERS = {encoder.kind: encoder for encoder in (Characters, Vocabulary, Spelling, Pieces)}

Ranges = dict[str, list[float]]  # by layer: its lowest input, its highest, and its highest output


@dataclass(frozen=True)
class ModelConfig:
    family: str
    shape: dict[str, Any]
    encoder: Encoder
    labels: list[str]
    origin: Origin

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        encoder, origin = read_encoder(content["encoder"]), Origin.from_json(content["origin"])
        return cls(**{**content, "encoder": encoder, "origin": origin})


@dataclass(frozen=True)
class Calibration:
    """What int8 needs, and what it costs on the validation rows."""

    ranges: Ranges
    fp32_accuracy: float
    accuracy: float | None  # unless the machine that made it could not run int8

    def summary(self) -> str:
        if self.accuracy is None:
            return "What int8 costs this model was not measured. Try: evaluate --precision int8"
        return (
            f"Validation accuracy in int8: {self.accuracy:.2%}, against {self.fp32_accuracy:.2%}."
        )


@dataclass(frozen=True)
class StoredModel:
    """Plain data, so that a driver can pass it to workers without loading torch."""

    config: ModelConfig
    weights: bytes  # safetensors
    digest: str = ""  # of the files that it was read from
    int8: Calibration | None = None

    @classmethod
    def read(cls, folder: Place) -> Self:
        text, weights = (folder / CONFIG).read_bytes(), (folder / WEIGHTS).read_bytes()
        content = parse_document(text, folder / CONFIG, FORMAT_VERSION)
        int8 = content.pop("int8", None)
        digest = hashlib.sha256(text + weights).hexdigest()
        return cls(ModelConfig.from_json(content), weights, digest, int8 and Calibration(**int8))

    def write(self, folder: Place) -> None:
        write_file(folder / WEIGHTS, self.weights)
        int8 = {"int8": asdict(self.int8)} if self.int8 else {}
        write_document(folder / CONFIG, FORMAT_VERSION, asdict(self.config) | int8)

    def check_precision(self, precision: Precision) -> None:
        require(
            precision in get_args(Precision),
            f"precision must be fp32, bf16 or int8, not {precision!r}.",
        )
        require(
            precision != "int8" or self.int8,
            f"This {self.config.family} model has no int8 calibration. `train` and `tune` store "
            "one with each new charcnn and vdcnn. Leave --precision out.",
        )


def read_encoder(content: dict[str, Any]) -> Encoder:
    if "alphabet" in content:
        content = {**content, "alphabet": Alphabet(**content["alphabet"])}
    return ENCODERS[content.get("kind", Characters.kind)](**content)


def is_model(folder: Place) -> bool:
    return (folder / CONFIG).is_file() and (folder / WEIGHTS).is_file()
