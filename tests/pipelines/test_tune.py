"""Searches on the local backend. What Ray adds is in tests/cluster."""

import io
import re
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from rich.console import Console

import textray
from samples import TINY, child_runs, config, interrupt_at, logged, reviews, saved_model, write_csv
from textray import TextrayError, console
from textray.cli import output
from textray.cluster.failures import WorkerDied
from textray.config import parse, read_job_file
from textray.jobs import TrainJob
from textray.run import corpus as preparing
from textray.run import features, publish
from textray.search import report
from textray.search.tuning import SharedFeatures, TunePolicy
from textray.storage import paths
from textray.tracking import registry, store
from textray.training.step import TrainStep


def spy(patch, owner, name, note=lambda *_: None):
    """A list that gets `note` of the arguments, before each call."""
    notes, real = [], getattr(owner, name)
    patch.setattr(owner, name, lambda *given: (notes.append(note(*given)), real(*given))[1])
    return notes


@pytest.fixture(scope="module")
def searched(corpus, tmp_path_factory):
    """Half of the grid cannot learn."""
    storage = tmp_path_factory.mktemp("storage")
    with pytest.MonkeyPatch.context() as patch:
        calls = {
            "prepared": spy(patch, preparing, "build"),
            "encoded": spy(patch, features, "encode"),
            "tested": spy(patch, publish, "measure"),
            "kept": spy(
                patch,
                TunePolicy,
                "show_progress",
                lambda p: len(paths.names_in(p.run.checkpoints)),
            ),
        }
        result = textray.tune(
            corpus / "train.csv",
            test=corpus / "test.csv",
            name="searched",
            space={"lr": [1e-9, 0.008], "length": [64, 72], "pooling": ["max"]},
            epochs=4,
            grace=0.5,
            concurrent=1,
            storage=storage,
            **TINY,
        )
    return result, calls, storage


def test_weak_trials_are_stopped_at_a_rung_and_the_best_wins(searched):
    result, *_ = searched
    assert len(result.trials) == 4
    assert (result.best, result.best.status) == (result.trials[0], "finished")
    assert result.validation.accuracy == max(t.validation_accuracy for t in result.trials) > 0.9
    first = min(trial.number for trial in result.trials if trial.params["lr"] > 1e-9)
    weak = [t for t in result.trials if t.params["lr"] == 1e-9 and t.number > first]
    assert {(t.status, t.rows_seen / t.rows_planned) for t in weak} == {("stopped", 0.5)}
    assert all(trial.parameters and trial.rows_per_second for trial in result.trials)


def test_the_corpus_is_made_once_the_test_set_is_scored_once_and_nothing_piles_up(searched):
    _, calls, storage = searched
    assert [len(calls[work]) for work in ("prepared", "encoded", "tested")] == [1, 1, 1]
    assert max(calls["kept"]) == 2  # the leader's and the running trial's
    assert {file.relative_to(storage).parts[0] for file in storage.rglob("*.*")} == {"searches"}


def test_mlflow_has_a_child_for_each_trial_and_the_pictures(searched):
    result, *_ = searched
    runs = child_runs(result.run_id)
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
        attached = {file.path for file in client.list_artifacts(result.run_id)}
    saved = {Path(file).name for file in (result.job_file, *result.pictures) if Path(file).exists()}
    assert attached >= saved == {"best.yaml", "heatmap.png", "curves.png", "speed.png"}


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
    output.print_tuning(result)
    shown = capsys.readouterr().out
    for trial in result.trials:
        figures = rf"{trial.status_text} +{trial.validation_accuracy:.1%} ±[\d.]+ +\d+k"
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


def test_a_trial_that_fails_diverges_or_dies_is_recorded_and_the_rest_go_on(corpus, monkeypatch):
    faults = {1: [KeyError("a bug")] * 9, 3: [WorkerDied()] * 9, 4: [WorkerDied()]}
    learn, make_spec = TrainStep.learn, SharedFeatures.train_spec

    def failing(self, *arguments):
        if waiting := faults.get(self.schedule.seed):
            raise waiting.pop()
        return learn(self, *arguments)

    def diverging(shared, job, schedule, checkpoint):
        schedule = replace(schedule, lr=1e30) if job.training.seed == 2 else schedule
        return make_spec(shared, job, schedule, checkpoint)

    monkeypatch.setattr(TrainStep, "learn", failing)
    monkeypatch.setattr(SharedFeatures, "train_spec", diverging)
    options = {"name": "faults", "epochs": 1, "grace": 1, "retries": 1, **TINY}
    with console.stderr.capture() as said:
        result = textray.tune(corpus / "test.csv", space={"seed": range(5)}, **options)
    trials = sorted(result.trials, key=lambda trial: trial.params["seed"])
    assert [t.status for t in trials] == ["finished", "failed", "diverged", "failed", "finished"]
    for trial, cause in zip(trials[1:], ["KeyError", "not a number", "died"], strict=False):
        run = child_runs(result.run_id)[trial.run_id]
        assert (cause in trial.reason, trial.validation_accuracy) == (True, None)
        assert (run.info.status, run.data.tags["reason"]) == ("FAILED", trial.reason)
    assert [9 - len(faults[seed]) for seed in (1, 3)] == [1, 2]  # a bug gets no second try
    assert "training/loop.py" in said.get()


def test_a_bug_in_every_trial_is_raised_as_a_bug(corpus, monkeypatch):
    interrupt_at(monkeypatch, 0, KeyError("a bug"), times=2)
    with pytest.raises(KeyError, match="a bug"):
        textray.tune(corpus / "test.csv", model="bow", space={"seed": [0, 1]})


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


def test_an_interrupted_search_goes_on_from_its_checkpoint_unless_fresh(
    corpus, monkeypatch, tmp_path
):
    options = {"model": "bow", "space": {"seed": [0, 1]}, "epochs": 4, "epoch_steps": 4}
    options |= {"name": "broken", "concurrent": 1, "grace": 0.5, "storage": tmp_path}
    folders = []
    for fresh in False, True:
        interrupt_at(monkeypatch, 10)
        with pytest.raises(KeyboardInterrupt):
            textray.tune(corpus / "test.csv", fresh=fresh, **options)
        [folder] = {file.parents[1] for file in tmp_path.rglob("state.safetensors")}
        assert [run.info.status for run in child_runs(folder.name).values()] == ["KILLED"]
        folders.append(folder)
    assert folders[0] != folders[1]

    [cut_short] = child_runs(folders[1].name)
    result = textray.tune(corpus / "test.csv", **options)
    assert (result.run_id, len(child_runs(result.run_id))) == (folders[1].name, 2)
    assert [step for step, _ in logged(cut_short, "validation_accuracy")] == [4, 8, 12, 16]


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
def test_a_budget_that_runs_out_still_leaves_a_registered_model(corpus, fake_time, budget):
    fake_time.tick = 0.25
    options = {"name": "hurried", "epochs": 10**6, "patience": 10**6, "concurrent": 1, **TINY}
    result = textray.tune(corpus / "train.csv", budget=budget, **options)
    assert ([t.status for t in result.trials], result.untried) == (["out of time"], 8)
    assert textray.predict(result.model, "superb")[0].error is None


def test_a_terminal_shows_a_live_table(corpus, monkeypatch):
    terminal = Console(force_terminal=True, width=100, record=True, file=io.StringIO())
    monkeypatch.setattr(console, "stderr", terminal)
    monkeypatch.setattr(report, "REFRESH_SECONDS", 0)
    textray.tune(corpus / "test.csv", name="live", model="bow", space={"lr": [1, 2]}, epochs=1)
    assert re.search(r"Searching: 1 of 2 ended.*running, ", terminal.file.getvalue(), re.DOTALL)
