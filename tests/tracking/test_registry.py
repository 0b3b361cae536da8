import subprocess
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
    first, second = register(tmp_path, "moves"), register(tmp_path, "moves", ("c", "d"))
    assert (first.aliases, second.aliases) == (["champion"], [])
    assert textray.load("moves").labels == ["a", "b"]
    for reference in ("moves@2", "moves@latest", second.uri, f"runs:/{second.run_id}/model"):
        assert textray.load(reference).labels == ["c", "d"]

    registry.promote("moves@2")
    registry.promote("moves@1", "old")
    assert registry.fetch("moves")[0] == "models:/moves/2"
    assert registry.fetch("models:/moves@old")[0] == "models:/moves/1"
    assert [v.aliases for v in registry.versions() if v.name == "moves"] == [["old"], ["champion"]]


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
def test_a_wrong_reference_gets_a_message(tmp_path, reference, message):
    register(tmp_path, "exists")
    with pytest.raises(TextrayError, match=message):
        textray.load(reference)


def test_a_run_that_registers_again_gets_the_version_that_it_has(tmp_path):
    first = register(tmp_path, "once")
    assert registry.register("once", "unused", first.run_id, "vdcnn", 0.5) == first
    assert [v.version for v in registry.versions() if v.name == "once"] == [1]


def test_the_pyfunc_has_no_pickle_and_agrees_with_predict(tmp_path):
    version = register(tmp_path, "served", origin=SourceColumns(("title", "body"), "label"))
    script = f"""
import mlflow.pyfunc, pandas
mlflow.set_tracking_uri({store.uri()!r})
path = mlflow.artifacts.download_artifacts({version.uri!r}, dst_path={str(tmp_path / "copy")!r})
frame = pandas.DataFrame({{"title": ["A title", ""], "body": ["and more", ""]}})
result = mlflow.pyfunc.load_model({version.uri!r}).predict(frame)
print(result["confidence"][0], result["error"][1], sep=",")
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    confidence, error = output.stdout.strip().split(",")
    [expected] = textray.predict(tmp_path / "copy", "A title and more")
    assert (float(confidence), error) == (pytest.approx(expected.confidence, abs=1e-6), "no text")
    suffixes = {Path(file).suffix for file in (tmp_path / "copy").rglob("*")}
    assert ".safetensors" in suffixes
    assert not suffixes & {".pkl", ".pt", ".pth", ".pyc"}


def test_the_pyfunc_of_an_amazon_model_blanks_automatic_titles(tmp_path):
    origin = SourceColumns(("title", "text"), "rating", amazon=True)
    model = pyfunc._load_pyfunc(saved_model(tmp_path, config(origin=origin, **TINY)))
    frame = pd.DataFrame({"title": ["Five Stars", None, "Hm"], "text": "fine"})
    automatic, none, written = model.predict(frame)["confidence"]
    assert automatic == pytest.approx(none, abs=1e-6) != written


def test_ui_serves_the_store_on_loopback(tmp_path, monkeypatch, home):
    register(tmp_path, "shown")
    with Server("textray", "ui") as ui:
        assert {c.laddr.ip for p in ui.family() for c in p.net_connections()} == {"127.0.0.1"}
        monkeypatch.setenv("MLFLOW_TRACKING_URI", ui.url)
        assert runs.local_folders() == [home / "artifacts"]  # this server leaves them on disk
        assert "shown" in [version.name for version in registry.versions()]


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
