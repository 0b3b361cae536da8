"""Every way to run a model gives the same answers."""

import json
import os
import runpy
import subprocess
import sys
import urllib.request
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import textray
from samples import (
    cli,
    register_folder,
    reviews,
    saved_model,
    scrambled,
    seasoned,
    slim,
    write_csv,
)
from servers import Server
from textray import TextrayError
from textray.corpus.columns import SourceColumns
from textray.inference import network
from textray.inference.config import StoredModel
from textray.text import characters
from textray.tracking import pyfunc, store

ODD = ["Café İSTANBUL ΟΔΟΣ", "\ufb01ne\r\nsuperb\u00a0", "好 \U0001f600 a-b", "it is awful. " * 150]
TEXTS = [*(text for text, _ in reviews(200, seed=7)), *ODD]
BLEND = Path(__file__).parents[1] / "stored/v5/blend"

PYFUNC = """
import json, sys, mlflow.pyfunc, pandas
frame = pandas.DataFrame({"text": json.load(sys.stdin)})
answers = mlflow.pyfunc.load_model(sys.argv[1]).predict(frame)
assert "/code/" in sys.modules["textray"].__file__
print(json.dumps(answers["probabilities"].tolist()))
"""


def matrix(rows, labels):
    return np.array([[row[label] for label in labels] for row in rows])


def assert_agree(found, expected):
    """For a network with k-max, 99% of the rows must."""
    assert np.mean(np.abs(found - expected).max(axis=1) < 1e-4) >= 0.99
    np.testing.assert_allclose(found[-len(ODD) :], expected[-len(ODD) :], atol=1e-2)


def in_onnx_runtime(folder, texts):
    return runpy.run_path(str(folder / "predict.py"))["Model"]().probabilities(texts)


def served(uri, texts, environment):
    flags = "--env-manager", "local", "--host", "127.0.0.1"
    with Server(
        "mlflow", "models", "serve", "-m", uri, *flags, ready="/ping", **environment
    ) as server:
        body = json.dumps({"dataframe_records": [{"text": text} for text in texts]}).encode()
        request = urllib.request.Request(
            f"{server.url}/invocations", body, {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer, parse_constant=pytest.fail)["predictions"]


@pytest.mark.parametrize("kind", ["vdcnn", "blend"])
def test_pyfunc_the_endpoint_onnx_an_export_predict_and_score_agree(kind, trained, tmp_path):
    uri = trained.model if kind == "vdcnn" else register_folder(BLEND, "shipped").uri
    labels = textray.load(uri).labels
    answers = json.loads(cli("predict", uri, *TEXTS, "--json").stdout)["predictions"]
    expected = matrix((each["probabilities"] for each in answers), labels)
    environment = {
        "MLFLOW_TRACKING_URI": store.uri(),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }

    textray.score(
        uri, write_csv(tmp_path / "a.csv", [[t] for t in TEXTS], ["text"]), tmp_path / "s"
    )
    textray.export(uri, tmp_path / "folder")
    fresh = subprocess.check_output(
        [sys.executable, "-c", PYFUNC, uri],
        input=json.dumps(TEXTS).encode(),
        env=os.environ | environment,
    )
    *endpoint, blank = served(uri, [*TEXTS, " "], environment)
    assert (blank["prediction"], blank["confidence"], blank["error"]) == (None, None, "no text")
    for rows in (
        pq.read_table(tmp_path / "s")["probabilities"].to_pylist(),
        [each.probabilities for each in textray.predict(tmp_path / "folder", TEXTS)],
        json.loads(fresh),
        [each["probabilities"] for each in endpoint],
    ):
        assert_agree(matrix(rows, labels), expected)
    if kind == "vdcnn":
        textray.export(uri, tmp_path / "onnx", format="onnx")
        assert_agree(in_onnx_runtime(tmp_path / "onnx", TEXTS), expected)


@pytest.mark.parametrize(
    ("family", "shape", "alphabet"),
    [
        ("charcnn", {}, None),
        ("vdcnn", {"pooling": "kmax"}, characters.BYTES),
        (
            "vdcnn",
            {"pooling": "conv", "shortcuts": True},
            characters.learn(pa.array(ODD * 2, "large_string")),
        ),
        ("crnn", {}, None),
    ],
)
def test_onnx_reads_columns_as_the_model_does(family, shape, alphabet, tmp_path):
    model = slim(family, **shape)
    encoder = replace(model.encoder, alphabet=alphabet or model.encoder.alphabet)
    model = replace(
        model, encoder=encoder, origin=SourceColumns(("title", "text"), "rating", amazon=True)
    )
    stored = network.store(model, (scrambled if family == "crnn" else seasoned)(model))
    replace(stored, temperature=1.7).write(tmp_path / "model")
    textray.export(tmp_path / "model", out := tmp_path / "onnx", format="onnx")

    rows = list(zip(["Five Stars", "", " A Title "] * 68, TEXTS, strict=True))
    frame = pyfunc._load_pyfunc(tmp_path / "model").predict(
        pd.DataFrame(rows, columns=["title", "text"])
    )
    assert_agree(in_onnx_runtime(out, rows), matrix(frame["probabilities"], model.labels))
    assert str(Path(textray.__file__).parent).encode() not in (out / "model.onnx").read_bytes()


def test_the_onnx_script_runs_without_textray_or_torch(tmp_path):
    textray.export(model := saved_model(tmp_path / "model"), tmp_path / "onnx", format="onnx")
    (tmp_path / "sitecustomize.py").write_text(
        "import sys; sys.modules.update(textray=None, torch=None)"
    )
    command = [sys.executable, tmp_path / "onnx/predict.py", " \N{NO-BREAK SPACE}", "it is superb"]
    printed = subprocess.check_output(
        command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, text=True
    )
    [expected] = textray.predict(model, "it is superb")
    assert printed == f"(no text)\n{expected.prediction}\t{expected.confidence:.3f}\n"


def test_export_replaces_only_an_earlier_model_and_only_if_asked(root, tmp_path, file):
    model = saved_model(tmp_path / "model")
    textray.export(BLEND, str(root))
    for reference, out, options, message in [
        (model, str(root), {}, "pass --overwrite"),
        (model, file("mine", "notes/config.json").parent, {"overwrite": True}, "did not write"),
        (model, model, {"overwrite": True}, "the model's own folder"),
        (BLEND, str(root), {"format": "onnx", "overwrite": True}, r"this is ngram\+kimcnn"),
    ]:
        with pytest.raises(TextrayError, match=message):
            textray.export(reference, out, **options)
    assert StoredModel.read(root).digest == StoredModel.read(BLEND).digest
    textray.export(model, str(root), overwrite=True)
    assert {path.name for path in root.iterdir()} == {"config.json", "model.safetensors"}
