"""What `Local` and `Ray` both promise, with real processes, and which of them a job gets."""

import signal
import time
from functools import partial

import pyarrow.parquet as pq
import pytest

import textray
from samples import TINY, TINY_VDCNN, reviews, write_csv
from textray import TextrayError
from textray import cluster as backends
from textray.clock import Clock
from textray.cluster import failures, local, resources
from textray.cluster.failures import FileFailure, WorkerDied
from textray.cluster.resources import Workers
from textray.corpus import chunks, planning
from textray.jobs import Hardware, Reading
from textray.tracking import registry
from toy_work import Picky, ToyTrials, count_to, die, fail, report_pid

ONE = Workers(1, 1, "cpu")


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.ray)])
def backend(request, real_workers):
    if request.param == "ray":
        request.getfixturevalue("running_ray")
        from textray.cluster.ray_backend import Ray

        yield Ray(wait_minutes=1, clock=Clock())
    else:
        with local.Local() as backend:
            yield backend


@pytest.mark.parametrize(
    ("hardware", "address", "small", "cores", "gpus_for_trials", "needed"),
    [
        (Hardware(), None, 20, 64, 1, False),
        (Hardware(), "local", 20, 64, 0, False),
        (Hardware(), None, 19, 2, 0, True),
        (Hardware(), None, 19, 1, 0, False),
        (Hardware(), None, 20, 64, 2, True),
        (Hardware(device="cpu"), None, 20, 64, 2, False),
        (Hardware(workers=1), None, 20, 1, 0, True),
        (Hardware(address="auto"), None, 20, 1, 0, True),
        (Hardware(), "auto", 20, 1, 0, True),
    ],
)
def test_the_size_of_the_work_and_the_machine_choose_the_backend(
    file, monkeypatch, hardware, address, small, cores, gpus_for_trials, needed
):
    monkeypatch.setenv("RAY_ADDRESS", address or "")
    monkeypatch.setattr(resources, "own_cores", lambda: cores)
    monkeypatch.setattr(resources, "usable_gpus", lambda: gpus_for_trials)
    assert backends.needs_ray(hardware, [file("0123456789")] * 2, small, has_trials=True) == needed


def test_a_map_keeps_the_order_of_its_items_and_the_type_of_a_bug(backend):
    def slept(seconds):
        time.sleep(seconds)
        return 1 / seconds

    assert list(backend.map(slept, [0.5, 0.01, 0.1])) == [2, 100, 10]
    with pytest.raises(ZeroDivisionError):
        list(backend.map(slept, [0]))


def test_a_bad_file_stops_no_other_and_a_model_that_cannot_load_stops_all(backend, file):
    files = [file("text\nfine\n", "a.csv"), file("text\nbad\n", "b.csv")]
    pending = chunks.whole(planning.plan(list(map(str, files)), Reading(), labelled=False))

    def work(chunk):
        if chunk.file == 1:
            raise TextrayError("It is bad.")
        return len(chunk)

    results = sorted(backend.map_chunks(work, pending), key=lambda r: isinstance(r, FileFailure))
    assert (results[0], results[1].file, str(results[1].error)) == (1, 1, "It is bad.")
    with pytest.raises(KeyError, match="a bug"):
        list(backend.map_with_model(lambda: {}["a bug"], pending, ONE))


def test_a_workers_exception_keeps_its_type_and_traceback(backend, tmp_path):
    events = []
    with pytest.raises(KeyError, match="a bug") as raised:
        backend.run_group(partial(fail, KeyError("a bug")), ONE, tmp_path, events.append)
    assert events == ["failing"]
    assert "toy_work.py" in raised.value.__notes__[0]


def test_an_error_on_the_driver_stops_the_workers_at_once(backend, tmp_path):
    with pytest.raises(ZeroDivisionError):
        backend.run_group(partial(count_to, 10**9), ONE, tmp_path, lambda event: 1 / event)


def test_trials_report_fail_and_die_without_stopping_each_other(backend, tmp_path):
    trials = ToyTrials(
        whole=[partial(count_to, 2), partial(count_to, 3)],
        failing=[report_pid, partial(fail, KeyError("a bug")), partial(count_to, 9)],
        dying=[report_pid, die],
        after=[partial(count_to, 1)],
    )
    backend.run_trials(trials, ONE, 1, tmp_path)
    [spoilt, last_word], [fresh] = trials.events.pop("failing"), trials.events.pop("dying")
    assert (last_word, fresh != spoilt) == ("failing", True)  # a CUDA error outlives its work
    assert trials.events == {"whole": [0, 1, 0, 1, 2], "after": [0]}
    assert {name: type(error) for name, error in trials.errors.items()} == {
        "failing": KeyError,
        "dying": WorkerDied,
    }


def test_an_exception_that_cannot_be_pickled_still_arrives_as_a_bug():
    arrived = failures.sendable(Picky("this", "that"))
    assert (str(arrived), failures.is_bug(arrived)) == ("Picky: this and that", True)


def test_both_backends_give_the_same_weights_winners_and_scores(
    running_ray, real_workers, corpus, tmp_path, request
):
    rows = [(text, label if i % 5 else "bad") for i, (text, label) in enumerate(reviews(400))]
    data = write_csv(tmp_path / "noisy.csv", rows)

    def results(name):
        search = {"space": {"lr": [0.008, 1e-9]}, "epochs": 4, "grace": 0.5, "concurrent": 1}
        runs = [
            textray.train(data, name=name, epochs=1, **TINY_VDCNN),
            textray.tune(data, name=name, **search, **TINY),
            textray.train(data, name=name),
        ]
        textray.score(runs[0].model, corpus / "test.csv", tmp_path / name)
        scores = pq.read_table(tmp_path / name).to_pydict()
        exact = {
            "corpus": textray.prepare(data, tmp_path / f"{name}-corpus").fingerprint,
            "weights": [(run.family, registry.fetch(run.model)[1].weights) for run in runs],
            "trials": [(trial.params, trial.status, trial.curve) for trial in runs[1].trials],
            "leaderboard": [(row.model, row.accuracy) for row in runs[2].race.leaderboard],
            "predictions": scores["prediction"],
        }
        return exact, scores["confidence"]

    handler = signal.getsignal(signal.SIGINT)
    here, confidences_here = results("local")
    request.getfixturevalue("cluster")
    request.getfixturevalue("monkeypatch").setattr(local, "WorkerProcess", None)  # none may start
    on_ray, confidences_on_ray = results("ray")
    assert on_ray == here
    assert confidences_on_ray == pytest.approx(confidences_here, abs=1e-4)
    assert signal.getsignal(signal.SIGINT) is handler
