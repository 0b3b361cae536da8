"""The commands, as a user types them. Only imports, exit codes and clusters need a real process."""

import json
import os
import re
import subprocess
import sys

import pytest
from rich.console import Console

import textray
from samples import cli, register, saved_model, write_csv
from terminal import run_cli
from textray import api
from textray.cli import demo, output

BUGGY = """
from textray import api, cli
api.run = lambda job: {}["a bug"]
cli.main()
"""


def imported(*arguments):
    """Run a command in a new process, and return the packages that it imported."""
    result = cli(*arguments, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0, result.stderr[-2000:]
    return set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))


def test_help_imports_neither_torch_nor_ray():
    modules = imported("--help")
    assert "typer" in modules
    assert not modules & {"torch", "ray", "mlflow", "pyarrow"}


def test_predict_needs_no_ray(tmp_path):
    modules = imported("predict", saved_model(tmp_path), "a text", "--verbose")
    assert "torch" in modules
    assert not modules & {"ray", "mlflow"}


def test_predict_prints_a_line_for_each_line_of_input(trained):
    result = run_cli("predict", "reviews", input="it is superb [/red] \x1b[2J\n\nit is awful\n")
    lines = [line.split("\t") for line in result.stdout.splitlines()]
    assert [line[0] for line in lines] == ["good", "(no text)", "bad"]
    assert lines[0][2] == "it is superb [/red] \\x1b[2J"
    assert result.stderr == ""


def test_explain_marks_spans_for_a_pipe_a_terminal_and_json(corpus, monkeypatch):
    textray.train(corpus / "train.csv", model="ngram", name="explained", epochs=1)
    command = "predict", "explained", "the box is superb on monday 1.1", "--explain"
    monkeypatch.setattr(output, "stdout", Console(color_system=None))
    assert "superb]]" in run_cli(*command).stdout
    monkeypatch.setattr(output, "stdout", Console(color_system="standard"))
    assert "superb\x1b[27m" in run_cli(*command).stdout
    [answer] = json.loads(run_cli(*command, "--json").stdout)["predictions"]
    assert any(span["start"] <= 11 and span["end"] >= 17 for span in answer["spans"])


def test_prepare_evaluate_score_and_export_say_what_they_did(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = saved_model(tmp_path / "model")
    data = corpus / "test.csv"
    for arguments, expected in [
        (["prepare", data, "--out", "my corpus"], "Next: textray train 'my corpus'"),
        (["evaluate", model, data, "--report", "r.html"], "Report: r.html"),
        (["score", model, data, "--out", "scores"], "Wrote 101 rows"),
        (["score", model, data, "--out", "scores"], "Nothing new to score"),
        (["export", model, "--out", "copy"], "Try: textray predict copy"),
    ]:
        result = run_cli(*arguments)
        assert result.returncode == 0, result.stderr
        assert expected in result.stdout


def test_a_job_file_scores_on_a_running_cluster(cluster, trained, corpus, tmp_path):
    import ray

    job = tmp_path / "job.yaml"
    job.write_text(f"{{command: score, model: reviews, data: [{corpus}/test.csv], out: unused}}")
    address = {**os.environ, "RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    result = cli("run", job, "--set", "out=scores", "--json", cwd=tmp_path, env=address)
    assert result.returncode == 0, result.stderr
    expected = {"rows": 101, "new_rows": 101, "errors": 0, "model": "models:/reviews/1"}
    assert expected.items() <= json.loads(result.stdout).items()
    assert (tmp_path / "scores/_SUCCESS").exists()


def test_models_lists_and_promotes(tmp_path):
    register(tmp_path, "listed")
    promoted = run_cli("models", "promote", "listed@1", "--alias", "staging")
    assert promoted.stdout == "listed@staging is now version 1.\n"
    assert re.search(r"listed@1 +champion, staging +vdcnn", run_cli("models").stdout)
    versions = json.loads(run_cli("models", "list", "--json").stdout)["models"]
    assert [v["aliases"] for v in versions if v["name"] == "listed"] == [["champion", "staging"]]


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        ([], ["prepare", "missing.csv", "--out", "o"], "No such file: missing.csv"),
        ([], ["prepare", "a.csv", "--out", "o", "--label", "stars"], "no column 'stars'"),
        ([("", "x")], ["prepare", "a.csv", "--out", "o"], "No usable rows"),
        ([("a", "x"), ("b", "X")], ["train", "a.csv"], "needs two classes"),
        ([], ["train", "a.csv", "--set", "dept=9"], "Did you mean 'depth'"),
        ([], ["run", "job.yaml"], "The job needs 'out'"),
        ([], ["predict", "reviews"], "Standard input is empty"),
    ],
)
def test_a_mistake_gets_a_short_message_before_ray_is_needed(
    tmp_path, monkeypatch, rows, arguments, message
):
    write_csv(tmp_path / "a.csv", rows)
    (tmp_path / "job.yaml").write_text("{command: score, model: reviews, data: [a.csv]}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_ADDRESS", "ray://")  # refused, with another message, if Ray is wanted
    result = run_cli(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr.splitlines()[-1]
    assert len(result.stderr.splitlines()) <= 2


def test_a_bug_ends_in_its_traceback_and_exit_code_1(home):
    command = [sys.executable, "-c", BUGGY, "inspect", "a.csv"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Traceback")
    *_, error, note = result.stderr.splitlines()
    assert error == "KeyError: 'a bug'"
    assert str(home / "logs") in note


@pytest.mark.parametrize("bug", [ValueError("a bug"), EOFError("a bug")], ids=repr)
def test_a_bug_is_not_taken_for_the_users_mistake(bug, monkeypatch):
    def run(job):
        raise bug

    monkeypatch.setattr(api, "run", run)
    with pytest.raises((ValueError, RuntimeError)) as raised:
        run_cli("inspect", "a.csv")
    assert bug in (raised.value, raised.value.__cause__)


def test_the_demo_trains_scores_and_shows_what_to_try(monkeypatch):
    monkeypatch.setattr(demo, "TRAIN_ROWS", 40)
    monkeypatch.setattr(demo, "TEST_ROWS", 10)
    monkeypatch.setattr(demo, "SETTINGS", {**demo.SETTINGS, "epochs": 1})
    result = run_cli("demo")
    assert result.returncode == 0, result.stderr
    assert "Wrote 50 rows" in result.stdout
    assert "predict demo@1" in result.stdout


def test_a_second_training_and_a_search_say_how_they_compare(corpus):
    data = corpus / "test.csv"
    first = run_cli("train", data, "--model=bow", "--name=twice", "--epochs=1")
    assert "It is the champion" in first.stdout
    space = "class_weights=none,balanced,{absent: 2}"
    options = ["--model=bow", "--name=twice", "--space", space, "--space=seed=0,1", "--sample=50"]
    shown = run_cli("tune", data, *options, "--trials=5", "--set=grace=1").stdout
    for line in (
        "failed. class_weights: no class is 'absent'",
        "Points of the grid that were not tried: 1.",
        "Other finished trials within the noise",
        "It saw a sample of 50 rows",
        "The champion, models:/twice/1, on the same validation rows",
        "To switch: textray models promote twice@2",
    ):
        assert line in shown
