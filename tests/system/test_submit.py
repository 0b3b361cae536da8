import json
import shutil

import pyarrow.parquet as pq
import pytest
import requests

import textray
from samples import TINY_VDCNN
from servers import until


def succeeded(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_submitted_jobs_take_a_bucket_from_csv_to_scores(nodes, tracking, bucket, corpus, tmp_path):
    for name in ("train.csv", "test.csv"):
        (bucket / "in" / name).write_bytes((corpus / name).read_bytes())
    (tmp_path / "diary.txt").write_text("not for the cluster")

    def run(**job):
        return nodes.submit(tmp_path, "--json", **job)

    prepared = run(command="prepare", data=f"{bucket}in", out=f"{bucket}corpus")
    assert succeeded(prepared)["splits"]["test"] == 101
    recipe = {"name": "remote", "epochs": 4, "storage": f"{bucket}work", "set": TINY_VDCNN}
    trained = run(command="train", data=f"{bucket}corpus", **recipe)
    assert "Training on 2 workers with 1 CPU each" in trained.stderr  # and so on two nodes
    assert succeeded(trained)["test"]["accuracy"] > 0.9
    job = {"model": "remote", "data": f"{bucket}in/te*.csv", "out": f"{bucket}scores"}
    scored = run(command="score", keep="text", **job)
    assert succeeded(scored)["model"] == "models:/remote/1"

    scores = pq.read_table(f"{bucket}scores")
    assert scores["row"].to_pylist() == list(range(101))
    assert set(scores["source"].to_pylist()) == {f"{bucket}in/test.csv"}
    expected = textray.predict("remote", scores["text"].to_pylist())
    assert scores["prediction"].to_pylist() == [p.prediction for p in expected]
    assert list(tracking.artifacts.rglob("model.safetensors"))
    assert bucket.fs.find(f"{bucket}work") == []

    uploads = nodes.folder / "ray/session_latest/runtime_resources/py_modules_files"
    assert {path.name for path in uploads.glob("*/*")} == {"textray"}
    assert {path.suffix for path in uploads.glob("*/textray/**/*.*")} == {".py", ".pyc", ".jinja"}
    files = [*nodes.private.rglob("*"), *nodes.folder.glob("ray/session_latest/logs/job-*")]
    files += [*tracking.folder.iterdir(), *bucket.rglob("*"), *tracking.artifacts.rglob("*")]
    written = [file.read_bytes() for file in files if file.is_file()]
    written += [(r.stdout + r.stderr).encode() for r in (prepared, trained, scored)]
    assert not [
        text for text in written if b"the-secret-of" in text or nodes.token.encode() in text
    ]


@pytest.mark.parametrize("token", [None, "f" * 64], ids=["none", "another"])
def test_a_submit_without_the_token_is_refused(nodes, tmp_path, token):
    before = succeeded(nodes.from_laptop(tmp_path, "jobs", "list", "--json"))["jobs"]
    refused = nodes.submit(tmp_path, token=token, command="inspect", data="s3://some/file.csv")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "RAY_AUTH_TOKEN" in refused.stderr
    bare = requests.post(
        f"{nodes.url}/api/jobs/", json={"entrypoint": "true"}, proxies={"http": ""}
    )
    assert bare.status_code == 401  # so it is the cluster that refuses, and not only its client
    assert len(succeeded(nodes.from_laptop(tmp_path, "jobs", "list", "--json"))["jobs"]) == len(
        before
    )


def test_a_path_that_the_cluster_lacks_is_refused_by_name(nodes, corpus, tmp_path):
    shutil.copy(corpus / "test.csv", tmp_path / "it's $here.csv")
    data = ["it's $here.csv", "missing; exit 0.csv"]
    refused = nodes.submit(tmp_path, "--no-wait", command="inspect", data=data)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert f"The cluster has no {tmp_path}/missing; exit 0.csv (data).\n" in refused.stderr
    assert (
        succeeded(nodes.submit(tmp_path, "--json", command="inspect", data=data[0]))["rows"] == 101
    )


def test_submit_exits_with_the_jobs_status(nodes, bucket, tmp_path):
    failed = nodes.submit(tmp_path, command="inspect", data=f"{bucket}none.csv")
    assert failed.returncode == 2
    assert f"No such file: {bucket}none.csv" in failed.stderr
    assert "failed after" in failed.stdout


def test_a_job_is_listed_read_and_stopped(nodes, corpus, tmp_path):
    job = {"command": "train", "data": str(corpus / "train.csv"), "epochs": 9999, "workers": 1}
    started = nodes.submit(tmp_path, "--no-wait", storage="work", set=TINY_VDCNN, **job)
    assert started.returncode == 0, started.stderr
    job_id = started.stdout.strip()

    def jobs(*arguments):
        return nodes.from_laptop(tmp_path, "jobs", *arguments)

    until(lambda: "Epoch 1:" in jobs("logs", job_id).stdout, pause=5)
    listed = succeeded(jobs("list", "--json"))["jobs"]
    assert {job["title"] for job in listed} == {"job.yaml"}
    assert listed[-1].items() >= {("id", job_id), ("status", "RUNNING")}
    assert f"{job_id} stopped" in jobs("stop", job_id).stdout
    followed = jobs("logs", job_id, "--follow")
    assert followed.returncode == 1
    assert "The same command resumes this run." in followed.stdout
    until(lambda: not nodes.processes("ray::RayTrainWorker"), seconds=30)
    assert "has no job '../x'" in jobs("logs", "../x").stderr


def test_a_submitted_race_runs_on_the_nodes_with_its_folds_in_a_bucket(
    nodes, corpus, bucket, tmp_path
):
    job = {"data": str(corpus / "test.csv"), "name": "far", "epochs": 1, "storage": f"{bucket}work"}
    race = succeeded(nodes.submit(tmp_path, "--json", command="train", **job))["race"]
    assert {"bayes", "ngram"} <= {each["model"] for each in race["leaderboard"]}
    assert bucket.fs.find(f"{bucket}work") == []
