import shutil

import pyarrow.parquet as pq
import pytest
import yaml

from samples import TINY_VDCNN, reviews, saved_model, write_csv
from servers import can_mount

SLIM = [f"--set={key}={value}" for key, value in TINY_VDCNN.items()]


def refusal(command):
    with command as run:
        run.watch()
    assert run.process.returncode == 2, run.said()
    return run.said()


@pytest.mark.skipif(not can_mount(), reason="needs mount namespaces")
def test_what_only_the_head_sees_is_refused_before_any_work(nodes, corpus, tmp_path):
    private = shutil.copy(corpus / "train.csv", nodes.private)
    said = refusal(nodes.on_head(tmp_path, "train", private, MLFLOW_TRACKING_URI=None))
    assert f"cannot see {private} (it is not there). Move it to a bucket" in said
    assert "Set --storage or TEXTRAY_STORAGE" in said
    assert "Start `mlflow server`" in said
    assert "classes. Rows" not in said

    model, out = saved_model(tmp_path / "model"), nodes.private / "scores"
    said = refusal(nodes.on_head(tmp_path, "score", model, corpus / "test.csv", "--out", out))
    assert f"cannot see --out {out}" in said
    assert not out.exists()


def test_a_job_waits_for_the_autoscalers_gpus_and_never_takes_cpus(nodes, corpus, tmp_path):
    kinds = {"gpu": {"max_workers": 4, "resources": {"CPU": 8, "GPU": 1}}}
    nodes.autoscaler_file.write_text(
        yaml.safe_dump({"max_workers": 3, "available_node_types": kinds})
    )
    options = [
        "--storage",
        tmp_path,
        "--set",
        "wait_minutes=0.05",
        "--set",
        "batch_size=384",
        *SLIM,
    ]
    said = refusal(nodes.on_head(tmp_path, "train", corpus / "train.csv", *options))
    assert "Waiting up to 0.05 min for nodes with room for 3 workers with a GPU each" in said
    assert "still has no room" in said
    assert "Training on" not in said


def test_scoring_outlives_its_only_node_if_another_comes_in_time(nodes, tmp_path):
    nodes.resize(1)
    data, out = write_csv(tmp_path / "a.csv", reviews(60_000)), tmp_path / "scores"
    score = ["score", saved_model(tmp_path / "model"), data, "--out", out, "--workers", 1, "--json"]

    def lose_the_node(run):
        written = len(list(out.glob("part-*")))
        run.wait_for(lambda: len(list(out.glob("part-*"))) > written)
        nodes.resize(0)
        run.wait_for(lambda: "for nodes with room for 1 CPU" in run.said())

    with nodes.on_head(tmp_path, *score, "--set", "wait_minutes=0.05") as run:
        lose_the_node(run)
        run.watch(seconds=60)
        assert (run.process.returncode, "still has no room" in run.said()) == (2, True)
    nodes.resize(1)
    with nodes.on_head(tmp_path, *score) as run:
        lose_the_node(run)
        nodes.resize(1)
        assert 0 < run.result()["new_rows"] < 60_000
    assert pq.read_table(out)["row"].to_pylist() == list(range(60_000))


def test_101_rows_evaluate_alike_on_1_and_3_workers(nodes, tmp_path):
    """In uneven files, one of them empty, so that the workers' shares differ."""
    nodes.resize(3)
    rows, model = reviews(101), saved_model(tmp_path / "model")
    (data := tmp_path / "data").mkdir()
    for name, share in {"a": rows[:1], "b": [], "c": rows[1:70], "d": rows[70:]}.items():
        write_csv(data / f"{name}.csv", share)
    results = []
    for workers in (1, 3):
        with nodes.on_head(
            tmp_path, "evaluate", model, data, "--workers", workers, "--json"
        ) as run:
            results.append(run.result())
    assert results[0]["rows"] == 101
    for result in results:
        sums = {key: pytest.approx(results[0][key], abs=1e-9) for key in ("log_loss", "ece")}
        assert result == results[0] | sums
