"""Groups of two workers, through Ray Train."""

import copy
import signal
import time
from datetime import timedelta
from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist

import textray
from samples import TINY, child_runs, config, examples, reviews, scrambled, seasoned, slim
from servers import until
from textray import TextrayError, console
from textray.clock import Clock
from textray.cluster.resources import Workers
from textray.jobs import Recipe
from textray.models.base import TrainingDefaults
from textray.search.runner import TrialRunner
from textray.training.schedule import Schedule
from textray.training.step import TrainStep
from toy_work import count_to

TWO = Workers(2, 1, "cpu")


@pytest.fixture(autouse=True)
def backend(cluster):
    """Afterwards, every CPU must come back."""
    import ray

    from textray.cluster.ray_backend import Ray

    yield Ray(wait_minutes=1, clock=Clock())
    until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 30)


def test_a_step_on_two_workers_equals_a_step_on_the_joined_batch(backend, tmp_path):
    """With both recipes, an odd batch and class weights, so that the halves are unequal."""
    cases = [(config("charcnn", dropout=0, **TINY), seasoned, r) for r in ("default", "paper")]
    cases += [
        (slim("ngram"), scrambled, "default"),
        (slim("kimcnn", dropout=0), scrambled, "default"),
    ]
    starts = [build(model).double() for model, build, _ in cases]
    batches = [examples(reviews(33), model) for model, _, _ in cases]
    plan = [
        (model.family, Schedule.of(Recipe(r, epochs=1), 33, TrainingDefaults()))
        for model, _, r in cases
    ]

    def step(device, report):
        if (
            dist.is_initialized()
        ):  # the others may wait long for the first to load its starting weights
            assert dist.distributed_c10d._get_default_store().timeout >= timedelta(minutes=30)
        for number, (family, schedule) in enumerate(plan):
            net = copy.deepcopy(starts[number])
            trainer = TrainStep(family, net, schedule, np.array([1.0, 5, 0.5]))
            trainer.step(batches[number], 0)
            weights = torch.nn.utils.parameters_to_vector(net.parameters())
            report((number, trainer.workers, weights.detach().numpy()))

    alone, shared = [], []
    step("cpu", alone.append)
    backend.run_group(step, TWO, tmp_path, shared.append)

    assert [workers for _, workers, _ in alone + shared] == [1] * 4 + [2] * 8
    for number, _, weights in shared:
        before = torch.nn.utils.parameters_to_vector(starts[number].parameters()).detach().numpy()
        assert np.abs(weights - before).max() > 1e-4
        np.testing.assert_allclose(weights, alone[number][2], rtol=0, atol=1e-9)


def test_the_cause_that_is_raised_is_the_first_and_not_its_echo(backend, tmp_path):
    from ray.train import WorkerGroupError

    from textray.cluster import ray_train

    cause = TextrayError("The disk is full.")
    echo = RuntimeError("[gloo/transport/tcp/pair.cc:534] Connection closed by peer")

    def work(device, report):
        dist.barrier()
        if dist.get_rank() == 1:
            raise cause
        time.sleep(1)  # an echo comes after its cause, and Ray Train may look in between
        raise echo

    with pytest.raises(TextrayError, match="The disk is full"):
        backend.run_group(work, TWO, tmp_path, id)

    # Ray Train may have seen only the cause above. Here it has seen both.
    both = WorkerGroupError("", dict(enumerate(map(ray_train.WorkRaised, (echo, cause)))))
    assert ray_train._first_cause(both) is cause


def test_a_trials_group_waits_for_room_past_ray_trains_own_limit(tmp_path, monkeypatch):
    import ray
    from ray.util import placement_group, remove_placement_group

    from textray.cluster import ray_nodes, ray_tune

    monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "1")
    other_job = placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
    assert other_job.wait(60)

    def wait_for_room(workers, minutes):
        waits.append(minutes)
        if len(waits) == 2:  # the first found room, which the other job then took
            monkeypatch.delenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S")
            remove_placement_group(other_job)

    waits, events = [], []
    monkeypatch.setattr(ray_nodes, "wait_for_room", wait_for_room)
    ray_tune._run_in_a_group(partial(count_to, 1), TWO, tmp_path, 15, events.append)
    assert (waits, events[-2:]) == ([15, 15], [0, 0])


def test_two_worker_trials_take_turns_and_an_interrupt_frees_their_cpus(
    corpus, monkeypatch, tmp_path
):
    from textray.cluster import ray_nodes

    def interrupt(runner, *_):
        run_ids.append(runner.run.tracker.id)
        signal.raise_signal(signal.SIGINT)
        patch.setattr(TrialRunner, "on_event", lambda *_: None)

    [machine] = ray_nodes.live().values()
    monkeypatch.setattr(ray_nodes, "at_full_size", lambda: [{**machine, "CPU": 2}])
    options = {"name": "pairs", "workers": 2, "device": "cpu", "storage": tmp_path, **TINY}
    with pytest.raises(TextrayError, match="room for 1 with 2 workers"):
        textray.tune(corpus / "train.csv", concurrent=2, **options)

    run_ids, handler = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, console.stderr.capture() as said:
        patch.setattr(TrialRunner, "on_event", interrupt)
        with pytest.raises(KeyboardInterrupt):
            textray.tune(corpus / "train.csv", epochs=10**6, patience=10**6, **options)
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert "1 at a time, each on 2 workers with 1 CPU each" in said.get()
    assert [run.info.status for run in child_runs(run_ids[0]).values()] == ["KILLED"]
