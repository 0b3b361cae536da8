import json
import os
import re

import pytest
import ray

from samples import cli, saved_model, write_csv
from textray.cli import demo


def imported(*arguments):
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
    result = cli("predict", "reviews", input="it is superb [/red] \x1b[2J\n\nit is awful\n")
    lines = [line.split("\t") for line in result.stdout.splitlines()]
    assert [line[0] for line in lines] == ["good", "(no text)", "bad"]
    assert lines[0][2] == "it is superb [/red] \\x1b[2J"
    assert result.stderr == ""


def test_a_job_file_scores_on_a_running_cluster(trained, corpus, tmp_path):
    job = tmp_path / "job.yaml"
    job.write_text(f"{{command: score, model: reviews, data: [{corpus}/test.csv], out: unused}}")
    address = {**os.environ, "RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    result = cli("run", job, "--set", "out=scores", "--json", cwd=tmp_path, env=address)
    assert result.returncode == 0, result.stderr
    expected = {"rows": 101, "new_rows": 101, "errors": 0, "model": "models:/reviews/1"}
    assert expected.items() <= json.loads(result.stdout).items()
    assert (tmp_path / "scores/_SUCCESS").exists()


def test_models_lists_and_promotes(trained):
    promoted = cli("models", "promote", "reviews@1", "--alias", "staging")
    assert promoted.stdout == "reviews@staging is now version 1.\n"
    assert re.search(r"reviews@1 +champion, staging +vdcnn", cli("models").stdout)


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        ([], ["prepare", "missing.csv", "--out", "o"], "No such file: missing.csv"),
        ([], ["prepare", "a.csv", "--out", "o", "--label", "stars"], "no column 'stars'"),
        ([("", "x")], ["prepare", "a.csv", "--out", "o"], "No usable rows"),
        ([("a", "x"), ("b", "X")], ["train", "a.csv"], "needs two classes"),
        ([], ["train", "a.csv", "--set", "dept=9"], "Did you mean 'depth'"),
    ],
)
def test_a_mistake_gets_a_short_message_before_ray_is_needed(tmp_path, rows, arguments, message):
    write_csv(tmp_path / "a.csv", rows)
    unusable_ray = {**os.environ, "RAY_ADDRESS": "ray://127.0.0.1:9"}
    result = cli(*arguments, cwd=tmp_path, env=unusable_ray)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr.splitlines()[-1]
    assert len(result.stderr.splitlines()) <= 2


def test_the_demo_trains_scores_and_shows_what_to_try(cluster, monkeypatch, capfd):
    monkeypatch.setattr(demo, "TRAIN_ROWS", 100)
    monkeypatch.setattr(demo, "SETTINGS", {**demo.SETTINGS, "epochs": 1})
    demo.run(verbose=True)
    shown = capfd.readouterr().out
    assert "Wrote 1,000 rows" in shown
    assert "predict demo@1" in shown


def test_explain_marks_spans_for_a_pipe_a_terminal_and_json(trained):
    command = "predict", "reviews", "the box is superb on monday 1.1", "--explain"
    assert "superb]]" in cli(*command).stdout
    assert (
        "superb\x1b[27m"
        in cli(*command, env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}).stdout
    )
    [answer] = json.loads(cli(*command, "--json").stdout)["predictions"]
    assert any(span["start"] <= 11 and span["end"] >= 17 for span in answer["spans"])
