import sys
from pathlib import Path

import pandas as pd
import pytest

import textray
from samples import TINY, config, register, saved_model
from servers import Server, free_port, mlflow_server
from textray import TextrayError
from textray.corpus.columns import SourceColumns
from textray.tracking import pyfunc, registry, runs, store


def test_only_promote_moves_the_champion(tmp_path):
    first = register(tmp_path, "moves")
    second = register(tmp_path, "moves", labels=("c", "d"))
    assert (first.aliases, second.aliases) == (["champion"], [])
    assert textray.load("moves").labels == ["a", "b"]
    for reference in ("moves@2", "moves@latest", second.uri, f"runs:/{second.run_id}/model"):
        assert textray.load(reference).labels == ["c", "d"]

    registry.promote("moves@2")
    registry.promote("moves@1", "old")
    assert registry.fetch("moves")[0] == "models:/moves/2"
    assert registry.fetch("models:/moves@old")[0] == "models:/moves/1"
    assert [v.aliases for v in registry.versions() if v.name == "moves"] == [["old"], ["champion"]]


@pytest.fixture(scope="module")
def exists(tmp_path_factory):
    return register(tmp_path_factory.mktemp("exists"), "exists")


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("exist", "no model 'exist'. Did you mean 'exists'"),
        ("exists@99", "no version or alias '99'"),
        ("x' or '1'='1", "cannot name a model"),
        ("some/folder", "not a model folder"),
        ("runs:/abc/model", "no run abc"),
    ],
)
def test_a_wrong_reference_gets_a_message(exists, reference, message):
    with pytest.raises(TextrayError, match=message):
        textray.load(reference)


def test_a_run_that_registers_again_gets_the_version_that_it_has(exists):
    assert registry.register("exists", "unused", exists.run_id, "vdcnn", 0.5) == exists
    assert [v.version for v in registry.versions() if v.name == "exists"] == [1]


def test_the_pyfunc_has_no_pickle_and_agrees_with_predict(tmp_path, monkeypatch):
    import mlflow.pyfunc  # only after `textray.tracking`, which turns its telemetry off

    version = register(tmp_path, "served", origin=SourceColumns(("title", "body"), "label"))
    with store.client() as client:
        copy = client.download_artifacts(version.run_id, runs.MODEL_PATH, str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow puts the model's code on it
    frame = pd.DataFrame({"title": ["A title", ""], "body": ["and more", ""]})
    answers = mlflow.pyfunc.load_model(copy).predict(frame)

    [expected] = textray.predict(copy, "A title and more")
    assert answers["confidence"][0] == pytest.approx(expected.confidence, abs=1e-6)
    assert answers["error"][1] == "no text"
    suffixes = {file.suffix for file in Path(copy).rglob("*")}
    assert ".safetensors" in suffixes
    assert not suffixes & {".pkl", ".pt", ".pth", ".pyc"}


def test_the_pyfunc_of_an_amazon_model_blanks_automatic_titles(tmp_path):
    origin = SourceColumns(("title", "text"), "rating", amazon=True)
    model = pyfunc._load_pyfunc(saved_model(tmp_path, config(origin=origin, **TINY)))
    frame = pd.DataFrame({"title": ["Five Stars", None, "Hm"], "text": "fine"})
    automatic, none, written = model.predict(frame)["confidence"]
    assert automatic == pytest.approx(none, abs=1e-6) != written


@pytest.mark.slow
def test_ui_serves_the_store_on_loopback(tmp_path, monkeypatch, home):
    register(tmp_path, "shown")
    with Server("textray", "ui") as ui:
        assert {c.laddr.ip for p in ui.family() for c in p.net_connections()} == {"127.0.0.1"}
        monkeypatch.setenv("MLFLOW_TRACKING_URI", ui.url)
        assert runs.local_folders() == [home / "artifacts"]  # this server leaves them on disk
        assert "shown" in [version.name for version in registry.versions()]


@pytest.mark.slow
def test_a_users_server_holds_the_model(tmp_path, monkeypatch):
    with mlflow_server(tmp_path, tmp_path / "artifacts") as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
        register(tmp_path / "model", "remote")
        assert runs.local_folders() == []
        assert textray.load("remote").labels == ["a", "b"]
    assert list((tmp_path / "artifacts").rglob("model.safetensors"))


def test_a_dead_server_is_a_message_without_the_password(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(TextrayError, match="MLFLOW_TRACKING_URI") as raised:
        registry.versions()
    assert "secret" not in str(raised.value)
