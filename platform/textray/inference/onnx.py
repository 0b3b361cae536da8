"""A character network as ONNX, with a script and a config that turn a text into its input."""

import warnings
from importlib import resources
from typing import Any

import torch
from torch import Tensor, nn

from textray.corpus import amazon
from textray.corpus.columns import SourceColumns
from textray.errors import require, require_extra
from textray.inference import network
from textray.inference.config import CONFIG, StoredModel
from textray.models.base import CharacterNetwork
from textray.storage.paths import document
from textray.text.characters import Characters

FORMAT_VERSION = 1
GRAPH, SCRIPT = "model.onnx", "predict.py"


def files(model: StoredModel) -> dict[str, bytes]:
    """The config is the last."""
    encoder = model.config.encoder
    require(
        isinstance(encoder, Characters) and not (model.partners or encoder.pinyin),
        f"ONNX is for one vdcnn, charcnn or crnn without pinyin, and this is {model.family}"
        f"{' with pinyin' * (encoder.name == 'pinyin')}. Use --format folder.",
    )
    assert isinstance(encoder, Characters)
    require_extra("onnx", "--format onnx", "onnx", "onnxscript")
    config = {"labels": model.config.labels, **_encoding(encoder, model.config.origin)}
    return {
        GRAPH: _graph(model),
        SCRIPT: resources.files(__package__).joinpath("standalone.py").read_bytes(),
        CONFIG: document(FORMAT_VERSION, config, indent=1).encode(),
    }


class _Probabilities(nn.Module):
    def __init__(self, plain: CharacterNetwork, temperature: float) -> None:
        super().__init__()
        self.plain, self.temperature = plain, temperature

    def forward(self, ids: Tensor) -> Tensor:
        return (self.plain.on_padded(ids) / self.temperature).softmax(dim=1)


def _graph(model: StoredModel) -> bytes:
    plain = network.restore(model)
    assert isinstance(plain, CharacterNetwork)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Probabilities(plain, model.temperature).eval(),
            (torch.ones(2, model.config.encoder.length, dtype=torch.long),),
            input_names=["ids"],
            output_names=["probabilities"],
            dynamic_shapes=[{0: "rows"}],
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto.SerializeToString()


def _encoding(encoder: Characters, origin: SourceColumns) -> dict[str, Any]:
    titles = [
        i for i, name in enumerate(origin.text_columns) if origin.amazon and amazon.is_title(name)
    ]
    return {
        "text_columns": origin.text_columns,
        "blanked": dict.fromkeys(titles, amazon.STAR_TITLES.to_pylist()),
        "length": encoder.length,
        "backward": encoder.backward,
        "unit": encoder.alphabet.unit,
        "other": encoder.unknown,
        "ids": {symbol: i for i, symbol in enumerate(encoder.alphabet.symbols, 1)},
    }
