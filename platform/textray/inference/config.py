"""A stored model: its weights, and everything else that turns a text into a label."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from textray.corpus.origin import Origin
from textray.stored import atomically, read_document, write_document
from textray.text.alphabets import Alphabet
from textray.text.encoder import Encoder

FORMAT_VERSION = 2
CONFIG = "config.json"
WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class ModelConfig:
    family: str
    shape: dict[str, Any]
    encoder: Encoder
    labels: list[str]
    origin: Origin


@dataclass(frozen=True)
class StoredModel:
    """Plain data, so that a driver can pass it to workers without loading torch."""

    config: ModelConfig
    weights: bytes  # safetensors

    @classmethod
    def read(cls, folder: Path) -> Self:
        content = read_document(folder / CONFIG, FORMAT_VERSION)
        alphabet = Alphabet(**content["encoder"].pop("alphabet"))
        content["encoder"] = Encoder(alphabet, **content["encoder"])
        content["origin"] = Origin.from_json(content["origin"])
        return cls(ModelConfig(**content), (folder / WEIGHTS).read_bytes())

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with atomically(folder / WEIGHTS) as draft:
            draft.write_bytes(self.weights)
        write_document(folder / CONFIG, FORMAT_VERSION, asdict(self.config))


def is_model(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / WEIGHTS).is_file()
