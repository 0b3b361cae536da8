"""A stored model: its weights, and everything else that turns a text into a label."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any, Self

from textray.corpus.origin import Origin
from textray.places import Place
from textray.stored import parse_document, write_document, write_file
from textray.text.alphabets import Alphabet
from textray.text.characters import Characters
from textray.text.encoder import Encoder
from textray.text.pieces import Pieces
from textray.text.spelling import Spelling
from textray.text.vocabulary import Vocabulary

FORMAT_VERSION = 3
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
ENCODERS = {encoder.kind: encoder for encoder in (Characters, Vocabulary, Spelling, Pieces)}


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
class StoredModel:
    """Plain data, so that a driver can pass it to workers without loading torch."""

    config: ModelConfig
    weights: bytes  # safetensors
    digest: str = ""  # of the files that it was read from

    @classmethod
    def read(cls, folder: Place) -> Self:
        text, weights = (folder / CONFIG).read_bytes(), (folder / WEIGHTS).read_bytes()
        config = ModelConfig.from_json(parse_document(text, folder / CONFIG, FORMAT_VERSION))
        return cls(config, weights, hashlib.sha256(text + weights).hexdigest())

    def write(self, folder: Place) -> None:
        write_file(folder / WEIGHTS, self.weights)
        write_document(folder / CONFIG, FORMAT_VERSION, asdict(self.config))


def read_encoder(content: dict[str, Any]) -> Encoder:
    if "alphabet" in content:
        content = {**content, "alphabet": Alphabet(**content["alphabet"])}
    return ENCODERS[content.get("kind", Characters.kind)](**content)


def is_model(folder: Place) -> bool:
    return (folder / CONFIG).is_file() and (folder / WEIGHTS).is_file()
