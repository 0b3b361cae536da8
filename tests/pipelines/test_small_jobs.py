"""A small job on one machine starts no Ray, and gives what Ray would have."""

from contextlib import nullcontext

import pyarrow.parquet as pq
import pytest
import torch

import textray
from samples import TINY_VDCNN, bare_environment, slim
from servers import Watched, family, kill
from textray import console
from textray.cluster import nodes, session
from textray.corpus import sources
from textray.inference.config import StoredModel
from textray.jobs import Hardware, Reading
from textray.models.packed.frames import HAS_ONEDNN
from textray.pipelines import actors
from textray.tracking import registry


def weights(uri):
    return registry.fetch(uri)[1].weights


@pytest.mark.parametrize(
    ("hardware", "cluster_address", "small", "needed"),
    [
        (Hardware(), None, 20, False),
        (Hardware(), "local", 20, False),
        (Hardware(), None, 19, True),
        (Hardware(workers=1), None, 20, True),
        (Hardware(address="auto"), None, 20, True),
        (Hardware(), "auto", 20, True),
    ],
)
def test_when_ray_is_needed(file, monkeypatch, hardware, cluster_address, small, needed):
    if cluster_address:
        monkeypatch.setenv("RAY_ADDRESS", cluster_address)
    chosen = session.as_needed(hardware, [file("0123456789")] * 2, small)
    assert isinstance(chosen, nullcontext) != needed


@pytest.mark.parametrize(
    ("family", "cores", "needed"), [("vdcnn", 2, False), ("vdcnn", 4, True), ("ngram", 2, True)]
)
def test_when_a_large_file_is_scored_by_actors(corpus, monkeypatch, family, cores, needed):
    monkeypatch.setattr(actors, "SMALL_BYTES", 100)
    monkeypatch.setattr(nodes, "own_cores", lambda: cores)
    found = sources.plan([str(corpus / "test.csv")], Reading())
    chosen = actors.session_for(Hardware(), StoredModel(slim(family), b""), found)
    assert isinstance(chosen, nullcontext) != needed


def test_the_model_and_its_scores_are_those_of_a_run_on_ray(cluster, corpus, tmp_path, request):
    def run(name):
        trained = textray.train(corpus / "train.csv", name=name, epochs=1, **TINY_VDCNN)
        textray.score(trained.model, corpus / "test.csv", tmp_path / name)
        return weights(trained.model), pq.read_table(tmp_path / name)["confidence"].to_pylist()

    on_ray = run("on-ray")
    request.getfixturevalue("without_ray")
    threads, alone = torch.get_num_threads(), run("alone")
    assert alone[0] == on_ray[0]
    assert alone[1] == pytest.approx(on_ray[1], abs=1e-4)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("victim", ["worker", "job"])
def test_a_kill_leaves_no_process_and_loses_no_epoch(corpus, tmp_path, victim):
    environment = bare_environment(TEXTRAY_HOME=tmp_path / "home")
    command = ["train", corpus / "train.csv", "--epochs", 6, "--model", "vdcnn"]
    command += ["--set", "width=0.0625", "--json"]
    with Watched(tmp_path, environment, *command) as run:
        run.wait_for(lambda: "Epoch 1:" in run.said(), pause=0.01)
        [worker] = set(family(run.process)) - {run.process}
        if victim == "worker":
            kill([worker])
            assert run.result()["validation"]["accuracy"] > 0.9
            assert "its process died" in run.said()
            assert run.said().count("Epoch 1:") == 1
        else:
            run.family.add(worker)
            kill([run.process])
            assert run.survivors() == []


def test_a_workers_mistake_is_told_and_retried(without_ray, corpus, monkeypatch):
    monkeypatch.setattr("textray.pipelines.train.pretraining.make", lambda *_: corpus / "absent")
    with pytest.raises(textray.TextrayError, match=r"no retry left: .*No such file.*absent"):
        textray.train(corpus / "train.csv", name="failing", retries=0, **TINY_VDCNN)


@pytest.mark.skipif(not HAS_ONEDNN, reason="int8 needs an x86 CPU")
def test_a_model_records_what_int8_costs_it(without_ray, corpus, tmp_path, monkeypatch):
    textray.prepare(corpus / "train.csv", prepared := tmp_path / "prepared")
    run = textray.train(prepared, name="rounded", epochs=3, **TINY_VDCNN)
    recorded = registry.fetch(run.model)[1].int8
    exact, rough = (textray.evaluate(run.model, prepared, precision=p) for p in ("fp32", "int8"))
    assert (recorded.fp32_accuracy, recorded.accuracy) == (exact.accuracy, rough.accuracy)
    assert run.int8_accuracy == rough.accuracy > 0.9
    assert rough.log_loss != exact.log_loss

    with console.stderr.capture() as said:
        textray.score(run.model, corpus / "test.csv", out := tmp_path / "out", precision="int8")
    assert f"Validation accuracy in int8: {rough.accuracy:.2%}" in said.get()
    with pytest.raises(textray.TextrayError, match="int8 runs on CPUs"):
        textray.score(run.model, prepared, out, precision="int8", device="gpu", overwrite=True)
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    with pytest.raises(textray.TextrayError, match="only on x86"):
        textray.score(run.model, prepared, out, precision="int8", overwrite=True)
    assert (out / "_SUCCESS").exists()
