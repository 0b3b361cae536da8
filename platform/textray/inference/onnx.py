"""A character network as ONNX, with a script and a config that turn a text into its input."""

import warnings
from importlib import resources
from typing import Any

import torch
from torch import Tensor, nn

from textray.corpus import amazon
from textray.corpus.columns import SourceColumns
from textray.errors import TextrayError, require_extra
from textray.inference import checksums, network
from textray.inference.config import StoredModel
from textray.models.base import Network
from textray.storage.paths import document
from textray.text.characters import Characters

FORMAT_VERSION = 2
GRAPH, SCRIPT = "model.onnx", "predict.py"


def files(model: StoredModel) -> tuple[dict[str, bytes], bytes]:
    """Return the graph by its file's name, and the config."""
    encoder = model.config.encoder
    # The script runs one network, and has none of the libraries that some encoders need.
    plain = None if model.partners or encoder.libraries else network.restore(model)
    if plain is None or not plain.exports_to_onnx:
        described = f"{model.family} with pinyin" if encoder.name == "pinyin" else model.family
        raise TextrayError(
            f"ONNX is for one vdcnn, charcnn or crnn without pinyin, and this is {described}. "
            "Use --format folder."
        )
    assert isinstance(encoder, Characters)
    require_extra("onnx", "--format onnx", "onnx", "onnxscript")
    config = {"labels": model.config.labels, **_script_config(encoder, model.config.origin)}
    graph = {GRAPH: _graph(model, plain)}
    config["sha256"] = checksums.of(graph)
    return graph, document(FORMAT_VERSION, config, indent=1).encode()


def script() -> bytes:
    """Return the script, which runs the graph of any export, an earlier one's too."""
    return resources.files(__package__).joinpath("standalone.py").read_bytes()


class _Probabilities(nn.Module):
    def __init__(self, plain: Network, temperature: float) -> None:
        super().__init__()
        self.plain = plain
        self.temperature = temperature

    def forward(self, ids: Tensor) -> Tensor:
        return (self.plain.on_padded(ids) / self.temperature).softmax(dim=1)


def _graph(model: StoredModel, plain: Network) -> bytes:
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
        node.metadata_props.clear()  # stack traces, with the exporting machine's paths
    return program.model_proto.SerializeToString()


def _script_config(encoder: Characters, columns: SourceColumns) -> dict[str, Any]:
    """Return what `standalone.py` needs to turn a text into ids."""
    return {
        "text_columns": columns.text_columns,
        "blanked": amazon.blanked_values(columns),
        "length": encoder.length,
        "backward": encoder.backward,
        "unit": encoder.alphabet.unit,
        "other": encoder.unknown,
        "ids": {symbol: i for i, symbol in enumerate(encoder.alphabet.symbols, 1)},
    }
