"""Two workers on two nodes, and something killed."""

import re

import pytest
from s3fs.utils import FileExpired

from samples import TINY, reviews, write_csv
from servers import kill
from textray.storage import paths
from textray.tracking import registry, store
from textray.training.checkpoint import Progress

EPOCHS, EPOCH_STEPS = 3, 85
WORKER = "ray::RayTrainWorker"


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    data = write_csv(tmp_path_factory.mktemp("data") / "killed.csv", reviews(3000))
    return [
        "train",
        data,
        "--model=vdcnn",
        "--epochs",
        EPOCHS,
        "--set",
        f"width={TINY['width']}",
        "--json",
    ]


@pytest.fixture(scope="module")
def unbroken(machines, command, tmp_path_factory):
    machines.resize(2)
    folder = tmp_path_factory.mktemp("unbroken")
    with machines.on_head(folder, *command, "--workers", 2, "--storage", folder) as run:
        result = run.result()
    assert f"{EPOCHS * EPOCH_STEPS} steps" in run.said()
    return result["validation"], registry.fetch(result["model"])[1].weights


def saved(storage):
    """The id and the checkpoint's step of the one run in there."""
    for name in paths.names_in(storage / "checkpoints"):
        try:
            return name, Progress.read(storage / "checkpoints" / name).step
        except FileExpired:  # it was replaced as we read it
            return saved(storage)
    return None, 0


def recorded(run_id):
    with store.client() as client:
        curve = client.get_metric_history(run_id, "validation_accuracy")
        return client.get_run(run_id).info.status, sorted({point.step for point in curve})


WHOLE = "FINISHED", [EPOCH_STEPS * epoch for epoch in range(1, EPOCHS + 1)]


# One moment for each victim is enough here: training/test_checkpoint.py crashes at every step.
@pytest.mark.parametrize(
    ("victim", "moment"),
    [("worker", "mid-epoch"), ("node", "epoch's end"), ("driver", "mid-epoch")],
)
def test_a_killed_run_ends_with_the_unbroken_runs_weights(
    nodes, command, unbroken, bucket, tmp_path, victim, moment
):
    midway = moment == "mid-epoch"
    storage = bucket if midway else tmp_path / "shared"
    command = [*command, "--workers", 2, "--storage", storage]
    command += ["--set", "checkpoint_seconds=0.3"] * midway
    command += ["--set", "retries=0"] * (victim == "node")  # which a lost node does not need

    with nodes.on_head(tmp_path, *command) as run:
        run.wait_for(lambda: "Epoch 1:" in run.said(), pause=0.01)
        if midway:
            run.wait_for(lambda: saved(storage)[1] > EPOCH_STEPS)
        run_id, _ = saved(storage)
        node, workers = list(nodes.processes(WORKER).items())[midway]
        kill({"worker": workers, "node": [], "driver": [run.process]}[victim])
        if victim == "node":
            nodes.kill_node(node)
            run.wait_for(lambda: "for nodes with room for 2 workers" in run.said())
            nodes.add_worker()
        if victim != "driver":
            result, said = run.result(), run.said()
    if victim == "driver":
        with nodes.on_head(tmp_path, *command) as run:
            result, said = run.result(), run.said()

    [step] = map(int, re.findall(r"(?:from|at) step (\d+)", said))
    assert EPOCH_STEPS < step < 2 * EPOCH_STEPS if midway else step == EPOCH_STEPS
    assert (result["validation"], registry.fetch(result["model"])[1].weights) == unbroken
    assert (result["run_id"], recorded(run_id)) == (run_id, WHOLE)


def test_a_run_resumes_with_another_worker_count_on_the_files_that_it_had(nodes, tmp_path):
    (data := tmp_path / "data").mkdir()
    write_csv(data / "monday.csv", reviews(3000))
    command = [
        "train",
        data,
        "--model=vdcnn",
        "--name",
        "grown",
        "--epochs",
        EPOCHS,
        "--storage",
        tmp_path,
    ]
    command += ["--set", f"width={TINY['width']}", "--json"]
    with nodes.on_head(tmp_path, *command, "--workers", 2) as run:
        run.wait_for(lambda: "Epoch 1:" in run.said())
        (other := tmp_path / "other").mkdir()
        run.process.suspend()
        with nodes.on_head(other, *command) as second:
            second.watch()
        assert "running already" in second.said()
    run_id, _ = saved(tmp_path)

    write_csv(data / "tuesday.csv", reviews(500, seed=5))
    (data / "still uploading.parquet").write_bytes(b"PAR1")
    with nodes.on_head(tmp_path, *command, "--workers", 1) as run:
        result = run.result()
    assert f"Resuming run {run_id} at step" in run.said()
    assert "on the 1 file that it began with" in run.said()
    assert (result["run_id"], recorded(run_id)) == (run_id, WHOLE)
    assert result["validation"]["accuracy"] > 0.9


def test_a_tracking_server_that_is_down_for_a_while_loses_nothing(
    nodes, tracking, command, unbroken, tmp_path
):
    command = [*command, "--workers", 2, "--storage", tmp_path]
    with nodes.on_head(tmp_path, *command, MLFLOW_HTTP_REQUEST_MAX_RETRIES="1") as run:
        run.wait_for(lambda: "Training on" in run.said())
        tracking.stop()
        try:
            run.wait_for(lambda: "Waiting up to 15 min for it" in run.said())
            assert f"Epoch {EPOCHS}:" in run.said()
        finally:
            tracking.start()
        result = run.result()
    assert (result["validation"], registry.fetch(result["model"])[1].weights) == unbroken
    assert recorded(result["run_id"]) == WHOLE
