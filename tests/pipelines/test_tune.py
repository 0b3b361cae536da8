"""Searches on real Ray and MLflow, with two CPUs at the most."""

import os
import re
import signal
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import ray
from rich.console import Console

import textray
from samples import TINY, config, reviews, saved_model, write_csv
from servers import until
from textray import TextrayError, console
from textray.cli import output
from textray.cli import output as printing
from textray.cluster import nodes
from textray.config import parse, read_job_file
from textray.jobs import TrainJob
from textray.pipelines import evaluate, prepare
from textray.pipelines.train import fitting
from textray.pipelines.tune.bench import Bench
from textray.pipelines.tune.director import Director
from textray.storage import paths
from textray.tracking import registry, store

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture(autouse=True)
def every_cpu_comes_back(cluster):
    yield
    until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 30)


def spy(patch, owner, name, note=lambda *_: None):
    """A list that gets `note` of the arguments, before each call."""
    notes, real = [], getattr(owner, name)
    patch.setattr(owner, name, lambda *given: (notes.append(note(*given)), real(*given))[1])
    return notes


def children(run_id):
    with store.client() as client:
        experiment = client.get_run(run_id).info.experiment_id
        found = client.search_runs([experiment], f"tags.`mlflow.parentRunId` = {run_id!r}")
    return {run.info.run_id: run for run in found}


@pytest.fixture(scope="module")
def searched(cluster, corpus, tmp_path_factory):
    """Half of the grid cannot learn."""
    storage = tmp_path_factory.mktemp("storage")
    with pytest.MonkeyPatch.context() as patch:
        calls = {
            "prepared": spy(patch, prepare, "build"),
            "quantized": spy(patch, fitting, "quantize"),
            "tested": spy(patch, evaluate, "measure"),
            "kept": spy(patch, Director, "meanwhile", lambda d: len(paths.names_in(d.folder))),
        }
        result = textray.tune(
            corpus / "train.csv",
            test=corpus / "test.csv",
            name="searched",
            space={"lr": [1e-9, 0.008], "length": [64, 72], "pooling": ["max", "conv"]},
            epochs=8,
            grace=0.5,
            concurrent=1,
            storage=storage,
            **TINY,
        )
    return result, calls, storage


def test_weak_trials_are_stopped_at_a_rung_and_the_best_wins(searched):
    result, *_ = searched
    assert len(result.trials) == 8
    assert (result.best, result.best.status) == (result.trials[0], "finished")
    assert result.validation.accuracy == max(t.validation_accuracy for t in result.trials) > 0.9
    first = min(trial.number for trial in result.trials if trial.params["lr"] > 1e-9)
    weak = [t for t in result.trials if t.params["lr"] == 1e-9 and t.number > first]
    assert {(t.status, t.rows_seen / t.rows_planned) for t in weak} == {("stopped", 0.5)}
    assert all(trial.parameters and trial.rows_per_second for trial in result.trials)


def test_the_corpus_is_made_once_the_test_set_is_scored_once_and_nothing_piles_up(searched):
    _, calls, storage = searched
    assert [len(calls[work]) for work in ("prepared", "quantized", "tested")] == [1, 1, 1]
    assert max(calls["kept"]) == 2  # the leader's and the running trial's
    assert {file.relative_to(storage).parts[0] for file in storage.rglob("*.*")} == {"searches"}


def test_mlflow_has_a_child_for_each_trial_and_the_pictures(searched):
    result, *_ = searched
    runs = children(result.run_id)
    assert runs.keys() == {trial.run_id for trial in result.trials}
    for trial in result.trials:
        run = runs[trial.run_id]
        assert run.data.params.items() >= {(k, str(v)) for k, v in trial.params.items()}
        assert run.data.metrics["best_validation_accuracy"] == trial.validation_accuracy
        assert (run.info.status, run.data.tags["status"]) == ("FINISHED", trial.status)
        assert ("test_accuracy" in run.data.metrics) == (trial is result.best)
    with store.client() as client:
        assert client.get_run(result.run_id).data.metrics["test_accuracy"] == result.test.accuracy
        assert client.get_model_version("searched", "1").run_id == result.best.run_id
        logged = {file.path for file in client.list_artifacts(result.run_id)}
    saved = {Path(file).name for file in (result.job_file, *result.pictures) if Path(file).exists()}
    assert logged >= saved == {"best.yaml", "heatmap.png", "curves.png", "speed.png"}


def test_the_registered_winner_scores(searched, corpus, tmp_path):
    result, *_ = searched
    assert (
        textray.score("searched", corpus / "test.csv", tmp_path, keep="label").model == result.model
    )
    scores = pq.read_table(tmp_path).to_pandas()
    assert (scores.prediction == scores.label).mean() == result.test.accuracy > 0.9


@pytest.mark.parametrize("width", [66, 80, 120])
def test_the_leaderboard_breaks_no_figure_and_names_the_next_step(
    searched, capsys, monkeypatch, width
):
    result, *_ = searched
    monkeypatch.setattr(output, "stdout", Console(width=width))
    printing.tuning(result)
    shown = capsys.readouterr().out
    for trial in result.trials:
        figures = rf"{trial.standing} +{trial.validation_accuracy:.1%} ±[\d.]+ +\d+k"
        assert re.search(
            rf"^ +{trial.number} .*{figures} +{trial.rows_per_second:,.0f}", shown, re.M
        )
    assert f"textray run {result.job_file}" in shown


def test_the_winners_job_gives_the_winners_weights_on_all_the_rows(corpus, monkeypatch, tmp_path):
    """It cuts stored ids, pauses, and follows another trial in its process: `train` does none."""
    long = [(f"{text} {'and so on ' * 20}", label) for text, label in reviews(300)]
    monkeypatch.chdir(write_csv(tmp_path / "long.csv", long).parent)
    options = {"space": {"length": [64, 200], "lr": [1e-9, 0.008]}, "concurrent": 1, "epochs": 4}
    result = textray.tune("long.csv", model="vdcnn", label="label", grace=0.5, **options, **TINY)
    monkeypatch.chdir(corpus)
    command, options = read_job_file(result.job_file)
    again = getattr(textray, command)(**options)
    assert registry.fetch(again.model)[1].weights == registry.fetch(result.model)[1].weights


def test_a_sample_serves_every_family_and_the_job_leaves_it_out(corpus):
    space = {"model": ["vdcnn", "charcnn"], "encoder": ["paper", "bytes"], "noise": "0..0.2"}
    result = textray.tune(
        corpus, name="sampled", space=space, trials=6, sample=90, epochs=4, **TINY
    )
    assert (result.sample, result.validation.rows, result.test.rows) == (90, 90, 101)
    assert {(t.rows_planned, t.has_model) for t in result.trials} == {(360, True)}
    assert {trial.params["model"] for trial in result.trials} == {"vdcnn", "charcnn"}
    job = parse(TrainJob, read_job_file(result.job_file)[1])
    assert (job.data, job.model, job.name) == ((str(corpus),), result.family, "sampled")
    assert job.training.noise == result.best.params["noise"]


def test_a_trial_that_fails_diverges_or_dies_is_recorded_and_the_rest_go_on(
    corpus, monkeypatch, tmp_path
):
    class Fatal:
        """It kills the process that trains with it, on so many tries."""

        def __init__(self, mark, times):
            self.mark, self.times = mark, times

        def load(self, shard, _):
            if len(list(self.mark.parent.glob(f"{self.mark.name}-*"))) < self.times:
                Path(f"{self.mark}-{os.getpid()}").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return shard.load()

    def spoilt(bench, job, *rest, task=Bench.task):
        task, seed = task(bench, job, *rest), job.training.seed
        missing = [replace(shard, path=tmp_path / "gone") for shard in task.train]
        faults = {
            1: {"train": missing},
            2: {"schedule": replace(task.schedule, lr=1e30)},
            3: {"augmenter": Fatal(tmp_path / "always", 99)},
            4: {"augmenter": Fatal(tmp_path / "once", 1)},
        }
        return replace(task, **faults.get(seed, {}))

    monkeypatch.setattr(Bench, "task", spoilt)
    options = {"name": "faults", "epochs": 1, "grace": 1, "retries": 1, **TINY}
    result = textray.tune(corpus / "train.csv", space={"seed": range(5)}, **options)
    trials = sorted(result.trials, key=lambda trial: trial.params["seed"])
    assert [t.status for t in trials] == ["finished", "failed", "diverged", "failed", "finished"]
    for trial, cause in zip(
        trials[1:], ["FileNotFoundError", "not a number", "died"], strict=False
    ):
        run = children(result.run_id)[trial.run_id]
        assert (cause in trial.reason, trial.validation_accuracy) == (True, None)
        assert (run.info.status, run.data.tags["reason"]) == ("FAILED", trial.reason)
    assert len(list(tmp_path.glob("always-*"))) == 2


def test_storage_that_fails_stops_the_search_and_fails_no_trial(corpus, tmp_path):
    (tmp_path / "checkpoints").write_text("a file, where a folder must be")
    options = {
        "name": "mended",
        "space": {"seed": [0, 1]},
        "epochs": 1,
        "storage": tmp_path,
        **TINY,
    }
    with pytest.raises(TextrayError, match=r"^Cannot write"):
        textray.tune(corpus / "train.csv", **options)
    (tmp_path / "checkpoints").unlink()
    assert all(trial.has_model for trial in textray.tune(corpus / "train.csv", **options).trials)


def test_an_interrupted_search_frees_its_cpus_and_fresh_gives_it_up(corpus, monkeypatch, tmp_path):
    """The second needs two CPUs, and `every_cpu_comes_back` sees that it frees them."""

    def interrupt(director, *_):
        runs.append(director.ledger.run_id)
        signal.raise_signal(signal.SIGINT)
        monkeypatch.setattr(Director, "on_event", lambda *_: None)

    runs, handler = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    options = {"epochs": 10**6, "patience": 10**6, "storage": tmp_path, "concurrent": 1, **TINY}
    for fresh, workers in (False, 1), (True, 2):
        monkeypatch.setattr(Director, "on_event", interrupt)
        with pytest.raises(KeyboardInterrupt):
            textray.tune(corpus / "train.csv", fresh=fresh, workers=workers, **options)
        assert [run.info.status for run in children(runs[-1]).values()] == ["KILLED"]
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert runs[0] != runs[1]
    assert not list((tmp_path / "checkpoints" / runs[0]).glob("*/*"))


def test_a_search_can_start_from_a_model(corpus, tmp_path):
    base = saved_model(tmp_path, config("charcnn", length=150, **TINY))
    options = {"space": {"recipe": ["default", "paper"]}, "epochs": 1, "epoch_steps": 2}
    result = textray.tune(corpus / "train.csv", name="warm", from_=base, **options)
    assert [trial.status for trial in result.trials] == ["finished"] * 2
    assert registry.fetch(result.model)[1].config.encoder.length == 150
    job = parse(TrainJob, read_job_file(result.job_file)[1])
    assert (job.from_, job.model) == (str(base), "charcnn")


def test_a_search_with_no_model_says_why_and_is_not_resumed(corpus, tmp_path, capsys):
    space = {"class_weights": [{"goood": 2}, {"bda": 2}]}
    with pytest.raises(TextrayError, match=r"No trial gave a model.*no class is"):
        textray.tune(corpus / "train.csv", space=space, storage=tmp_path, **TINY)
    assert not list(tmp_path.rglob("*.*"))
    assert capsys.readouterr().out == ""  # Tune would print its own tables there


@pytest.mark.parametrize("budget", ["0.01s", "15s"])
def test_a_budget_that_runs_out_still_leaves_a_registered_model(corpus, budget):
    options = {"name": "hurried", "epochs": 10**6, "patience": 10**6, "concurrent": 1, **TINY}
    result = textray.tune(corpus / "train.csv", budget=budget, **options)
    assert ([t.status for t in result.trials], result.untried) == (["out of time"], 8)
    assert textray.predict(result.model, "superb")[0].error is None


def test_two_worker_trials_take_turns_on_two_cpus(corpus, monkeypatch):
    [shape] = nodes.live().values()
    monkeypatch.setattr(nodes, "at_full_size", lambda: [{**shape, "CPU": 2}])
    options = {"name": "pairs", "workers": 2, "epochs": 6, "grace": 0.7, "device": "cpu", **TINY}
    with pytest.raises(TextrayError, match="room for 1 with 2 workers"):
        textray.tune(corpus / "train.csv", concurrent=2, **options)
    with console.stderr.capture() as said:
        result = textray.tune(corpus / "train.csv", space={"lr": [1e-9, 0.008]}, **options)
    assert "1 at a time, each on 2 workers with 1 CPU each" in said.get()
    assert [trial.status for trial in result.trials] == ["finished", "stopped"]
    assert result.validation.accuracy > 0.9
