"""A model as an MLflow pyfunc. This module is its loader, so nothing is pickled."""

import tempfile
import warnings
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pyarrow as pa
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import Object, Property

from textray.corpus import amazon
from textray.inference.config import ModelConfig, StoredModel

DATA_PATH = "data/textray"
REQUIREMENTS = ("torch", "numpy", "pandas", "pyarrow", "safetensors")
# With pandas' usual types a null is NaN, and a server would answer with what is not JSON.
NULLABLE_TYPES = {"prediction": "string", "confidence": "Float32", "error": "string"}


def save(model: StoredModel, path: Path) -> None:
    """Write a model as an MLflow pyfunc folder.

    The textray package goes with it, as no index has it for a serving machine to install. The
    hashes of the training texts do not.
    """
    config = model.config
    probabilities = Object([Property(label, "float") for label in config.labels])
    outputs = [
        ColSpec("string", "prediction", required=False),
        ColSpec("float", "confidence", required=False),
        ColSpec(probabilities, "probabilities", required=False),
        ColSpec("string", "error", required=False),
    ]
    inputs = [ColSpec("string", name) for name in _input_columns(config)]
    libraries = (name for member in model.members for name in member.config.encoder.libraries)
    needed = dict.fromkeys([*REQUIREMENTS, *libraries])
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # the signature says it all
        data = Path(scratch, Path(DATA_PATH).name)
        replace(model, seen=None).write(data)
        mlflow.pyfunc.save_model(
            str(path),
            loader_module=__name__,
            data_path=str(data),
            code_paths=[str(Path(__file__).parents[1])],
            signature=ModelSignature(Schema([*inputs]), Schema([*outputs])),
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in needed],
            # Or MLflow copies the working directory's uv.lock and pyproject.toml.
            uv_project_path=scratch,
        )


class _Model:
    """What MLflow calls to label a DataFrame."""

    def __init__(self, folder: Path) -> None:
        from textray.inference.classifier import Classifier

        self.classifier = Classifier(StoredModel.read(folder))

    def predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        names = _input_columns(self.classifier.config)
        columns = [pa.array(frame[name].tolist(), pa.string(), from_pandas=True) for name in names]
        columns = amazon.clean_columns(self.classifier.config.origin, names, columns)
        answers = self.classifier.label_columns(columns).to_pandas()
        return answers.astype(NULLABLE_TYPES).set_index(frame.index)


def _input_columns(config: ModelConfig) -> tuple[str, ...]:
    return config.origin.text_columns or ("text",)


def _load_pyfunc(path: str) -> _Model:
    """Load a saved model. MLflow calls this function by its name."""
    return _Model(Path(path))
