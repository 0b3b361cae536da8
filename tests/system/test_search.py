"""A search that is killed, interrupted, or sent to a cluster."""

import json
import os
import signal

import psutil

import textray
from samples import TINY, bare_environment
from servers import Watched, family, kill
from textray.config import read_job_file
from textray.storage import paths
from textray.tracking import registry, store

SEARCH = ["--space", "pooling=max,conv", "--space", "shortcuts=false,true", "--concurrent", 1]
SEARCH += ["--epochs", 6, "--set", f"width={TINY['width']}", "--set", "grace=0.5", "--json"]


def saved_state(storage):
    files = list(storage.glob("unfinished/*/search.json"))
    return json.loads(files[0].read_text()) if files else {"trials": []}


def steps_logged(run_id, metric):
    with store.client() as client:
        return [point.step for point in client.get_metric_history(run_id, metric)]


def test_a_killed_search_repeats_no_trial_and_ends_as_the_unbroken_one(corpus, home, tmp_path):
    environment = bare_environment(TEXTRAY_HOME=home)
    environment |= {
        name: os.environ[name] for name in os.environ if name.startswith(("AWS", "MLF"))
    }
    command = ["tune", corpus / "train.csv", "--name", "killed", "--storage", tmp_path, *SEARCH]

    def outcome(result):
        keys = "number", "params", "status", "steps", "curve", "validation_log_loss"
        trials = [[trial[key] for key in keys] for trial in result["trials"]]
        return trials, registry.fetch(result["model"])[1].weights

    with Watched(tmp_path, environment, *command) as run:
        unbroken = run.result()

    with Watched(tmp_path, environment, *command) as run:
        run.wait_for(
            lambda: any(t["steps"] for t in saved_state(tmp_path)["trials"][2:]), pause=0.01
        )
        kill(processes := family(run.process))
        psutil.wait_procs(processes, timeout=10)
    before = saved_state(tmp_path)
    *ended, cut = before["trials"]
    assert (len(ended), cut["status"]) == (2, "running")
    logged = [steps_logged(trial["run_id"], "train_loss") for trial in ended]

    with Watched(tmp_path, environment, *command) as run:
        resumed = run.result()
    assert f"Resuming search {before['run_id']}. Trials that ended: 2." in run.said()
    assert resumed["run_id"] == before["run_id"]
    assert outcome(resumed) == outcome(unbroken)
    assert [steps_logged(trial["run_id"], "train_loss") for trial in ended] == logged
    assert cut["run_id"] in [trial["run_id"] for trial in resumed["trials"]]
    validated = steps_logged(cut["run_id"], "validation_accuracy")
    assert len(validated) == len(set(validated))  # it went on from its checkpoint


def test_ctrl_c_ends_a_search_cleanly_and_all_of_it_was_on_loopback(corpus, tmp_path):
    environment = bare_environment(TEXTRAY_HOME=tmp_path / "home")
    options = ["--epochs", 9999, "--set", "patience=9999", "--set", "width=0.0625", "--workers", 1]
    with Watched(tmp_path, environment, "tune", corpus / "train.csv", *options) as run:
        run.watch(until=lambda: any(t["steps"] for t in saved_state(tmp_path / "home")["trials"]))
        os.killpg(run.process.pid, signal.SIGINT)
        run.watch(seconds=60)
        assert run.process.returncode == 130, run.said()
        assert run.survivors() == []
    assert "The same command resumes this search." in run.said()
    assert "Traceback" not in run.said()
    assert {ip.removeprefix("::ffff:") for *_, ip in run.sockets} <= {"127.0.0.1", "::1"}
    assert {trial["status"] for trial in saved_state(tmp_path / "home")["trials"]} == {"running"}


def test_a_submitted_search_trains_across_nodes_and_leaves_its_report_in_the_bucket(
    nodes, bucket, corpus, tmp_path
):
    (bucket / "train.csv").write_bytes((corpus / "train.csv").read_bytes())
    job = {"command": "tune", "data": f"{bucket}train.csv", "name": "sent", "model": "vdcnn"}
    job |= {"space": {"pooling": "max,conv"}, "storage": f"{bucket}work", "workers": 2, "trials": 1}
    sent = nodes.submit(tmp_path, "--json", **job, set={**TINY, "epochs": 3, "grace": 1})
    assert sent.returncode == 0, sent.stderr
    result = json.loads(sent.stdout)
    assert [trial["status"] for trial in result["trials"]] == ["finished"]
    assert textray.predict("sent", "it is superb")[0].prediction == "good"
    assert {path.split("/")[2] for path in bucket.fs.find(f"{bucket}work")} == {"searches"}
    assert read_job_file(result["job_file"])[1]["data"] == [job["data"]]
    assert all(paths.locate(picture).is_file() for picture in result["pictures"])


def test_a_search_outlives_a_node(nodes, corpus, tmp_path):
    options = ["--space", "pooling=max,conv", "--epochs", 20, "--storage", tmp_path, "--json"]
    options += [f"--set={each}" for each in ("width=0.125", "grace=1", "patience=20")]
    with nodes.on_head(tmp_path, "tune", corpus / "train.csv", *options) as run:
        run.wait_for(lambda: sum(t["steps"] > 0 for t in saved_state(tmp_path)["trials"]) == 2)
        nodes.kill_node(nodes.workers[0])
        result = run.result()
    assert "lost its process, and goes on from its checkpoint" in run.said()
    assert [trial["status"] for trial in result["trials"]] == ["finished"] * 2
