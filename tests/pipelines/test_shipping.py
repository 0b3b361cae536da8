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
    register_folder,
    reviews,
    saved_model,
    scrambled,
    seasoned,
    slim,
    write_csv,
)
from servers import Server
from terminal import run_cli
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
for uri in sys.argv[1:]:
    answers = mlflow.pyfunc.load_model(uri).predict(frame)
    print(json.dumps(answers["probabilities"].tolist()))
assert "/code/" in sys.modules["textray"].__file__
"""


@pytest.fixture(scope="module")
def uris(trained):
    return {"vdcnn": trained.model, "blend": register_folder(BLEND, "shipped").uri}


@pytest.fixture
def environment():
    """What another process needs to find the tests' store, and this Python."""
    return {
        "MLFLOW_TRACKING_URI": store.uri(),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }


def matrix(rows, labels):
    return np.array([[row[label] for label in labels] for row in rows])


def assert_agree(found, expected):
    """Assert that 99% of the rows agree closely. With k-max, rounding can swap two values."""
    assert np.mean(np.abs(found - expected).max(axis=1) < 1e-4) >= 0.99
    np.testing.assert_allclose(found[-len(ODD) :], expected[-len(ODD) :], atol=1e-2)


def assert_agree_with_predict(rows, uri):
    """Compare mappings from label to probability with what `predict` gives for TEXTS."""
    expected = [answer.probabilities for answer in textray.predict(uri, TEXTS)]
    labels = list(expected[0])
    assert_agree(matrix(rows, labels), matrix(expected, labels))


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
def test_the_command_score_and_an_export_agree_with_predict(kind, uris, tmp_path):
    uri = uris[kind]
    printed = json.loads(run_cli("predict", uri, *TEXTS, "--json").stdout)["predictions"]
    assert_agree_with_predict([answer["probabilities"] for answer in printed], uri)

    data = write_csv(tmp_path / "a.csv", [[text] for text in TEXTS], ["text"])
    textray.score(uri, data, tmp_path / "scores")
    assert_agree_with_predict(pq.read_table(tmp_path / "scores")["probabilities"].to_pylist(), uri)

    textray.export(uri, tmp_path / "folder")
    exported = textray.predict(tmp_path / "folder", TEXTS)
    assert_agree_with_predict([answer.probabilities for answer in exported], uri)


@pytest.mark.slow
def test_a_pyfunc_runs_from_its_own_copy_of_textray_and_agrees_with_predict(uris, environment):
    printed = subprocess.check_output(
        [sys.executable, "-c", PYFUNC, *uris.values()],
        input=json.dumps(TEXTS).encode(),
        env=os.environ | environment,
    )
    for uri, line in zip(uris.values(), printed.splitlines(), strict=True):
        assert_agree_with_predict(json.loads(line), uri)


@pytest.mark.slow
def test_mlflows_endpoint_agrees_with_predict(trained, environment):
    *answers, blank = served(trained.model, [*TEXTS, " "], environment)
    assert_agree_with_predict([answer["probabilities"] for answer in answers], trained.model)
    assert (blank["prediction"], blank["confidence"], blank["error"]) == (None, None, "no text")


def test_an_onnx_export_agrees_with_predict_and_needs_neither_textray_nor_torch(trained, tmp_path):
    out = tmp_path / "onnx"
    textray.export(trained.model, out, format="onnx")
    labels = textray.load(trained.model).labels
    rows = [dict(zip(labels, row, strict=True)) for row in in_onnx_runtime(out, TEXTS)]
    assert_agree_with_predict(rows, trained.model)

    (tmp_path / "sitecustomize.py").write_text(
        "import sys; sys.modules.update(textray=None, torch=None)"
    )
    command = [sys.executable, out / "predict.py", " \N{NO-BREAK SPACE}", "it is superb"]
    printed = subprocess.check_output(
        command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, text=True
    )
    [expected] = textray.predict(trained.model, "it is superb")
    assert printed == f"(no text)\n{expected.prediction}\t{expected.confidence:.3f}\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "settings", "alphabet"),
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
def test_onnx_reads_columns_as_the_model_does(family, settings, alphabet, tmp_path):
    model = slim(family, **settings)
    encoder = replace(model.encoder, alphabet=alphabet or model.encoder.alphabet)
    model = replace(
        model, encoder=encoder, origin=SourceColumns(("title", "text"), "rating", amazon=True)
    )
    stored = network.store(model, scrambled(model) if family == "crnn" else seasoned(model))
    replace(stored, temperature=1.7).write(tmp_path / "model")
    out = tmp_path / "onnx"
    textray.export(tmp_path / "model", out, format="onnx")

    rows = list(zip(["Five Stars", "", " A Title "] * 68, TEXTS, strict=True))
    frame = pyfunc._load_pyfunc(tmp_path / "model").predict(
        pd.DataFrame(rows, columns=["title", "text"])
    )
    assert_agree(in_onnx_runtime(out, rows), matrix(frame["probabilities"], model.labels))
    assert str(Path(textray.__file__).parent).encode() not in (out / "model.onnx").read_bytes()


def test_export_replaces_only_an_earlier_model_and_only_if_asked(root, tmp_path, file):
    model = saved_model(tmp_path / "model")
    textray.export(BLEND, str(root))
    digest = StoredModel.read(root).digest
    for reference, out, options, message in [
        (model, str(root), {}, "pass --overwrite"),
        (model, file("mine", "notes/config.json").parent, {"overwrite": True}, "did not write"),
        (model, model, {"overwrite": True}, "the model's own folder"),
        (BLEND, str(root), {"format": "onnx", "overwrite": True}, r"this is ngram\+kimcnn"),
    ]:
        with pytest.raises(TextrayError, match=message):
            textray.export(reference, out, **options)
    assert StoredModel.read(root).digest == digest
    textray.export(model, str(root), overwrite=True)
    assert {path.name for path in root.iterdir()} == {"config.json", "model.safetensors"}
