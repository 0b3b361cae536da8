"""Waiting for workers, as a job does on a cluster that it did not start."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import ray
from ray.util import placement_group, placement_group_table, remove_placement_group

from servers import until
from textray.clock import Clock
from textray.cluster import ray_nodes
from textray.cluster.failures import NoNodes
from textray.cluster.ray_backend import Ray
from textray.cluster.resources import Workers
from toy_work import ToyTrials, count_to

MINUTES = 0.001


@pytest.fixture(autouse=True)
def cores(cluster, monkeypatch):
    monkeypatch.setattr(ray_nodes, "is_embedded", lambda: False)
    monkeypatch.setattr(ray_nodes, "POLL_SECONDS", 0.5)
    return int(ray.cluster_resources()["CPU"])


def groups_since(earlier):
    return [group for key, group in placement_group_table().items() if key not in earlier]


def test_no_reservation_is_withdrawn_while_ray_may_be_placing_it(cores):
    """Ray would never give its CPUs back."""
    earlier = placement_group_table()
    for count in 1, cores:
        Ray(15, Clock()).wait_for(Workers(count, 1, "cpu"))

    placed = {all(group["bundles_to_node_id"].values()) for group in groups_since(earlier)}
    assert placed == {True}
    until(lambda: ray.available_resources().get("CPU") == cores, seconds=60)


def test_another_jobs_cpus_are_waited_for_past_the_limit_with_the_clock_stopped(
    cores, monkeypatch, fake_time
):
    monkeypatch.setattr(ray_nodes, "say", (said := []).append)
    other, clock = placement_group([{"CPU": cores}]), Clock(300)
    assert other.wait(60)
    with ThreadPoolExecutor(1) as pool:
        try:
            job = pool.submit(Ray(MINUTES, clock).wait_for, Workers(1, 1, "cpu"))
            until(lambda: said, seconds=60)
            fake_time.now += 600
            assert not job.done()
        finally:
            remove_placement_group(other)
        job.result(60)
    assert said == ["Waiting for other jobs to leave room for 1 CPU."]
    fake_time.now += 1
    assert clock.left() == 299


def test_the_clock_stands_while_no_trial_has_a_worker(cores, fake_time, tmp_path):
    class HeldUp(ToyTrials):
        def show_progress(self):
            looks.append(clock.spent())
            fake_time.now += 1
            if len(looks) == 10:
                remove_placement_group(other)

    other, clock, looks = placement_group([{"CPU": cores}]), Clock(300), []
    assert other.wait(60)
    trials = HeldUp(only=[partial(count_to, 1)])
    Ray(15, clock).run_trials(trials, Workers(1, 1, "cpu"), 1, tmp_path)
    assert trials.events == {"only": [0]}
    assert looks[:10] == [0] + [1] * 9
    assert clock.spent() > 1


def test_a_job_that_gives_up_asks_for_no_more_nodes(cores):
    earlier = placement_group_table()
    with pytest.raises(NoNodes, match=f"no room for {cores + 1} CPUs"):
        Ray(MINUTES, Clock()).wait_for(Workers(1, cores + 1, "cpu"))
    assert [group["state"] for group in groups_since(earlier)] == ["REMOVED"]


def test_unless_the_user_chose_their_number_the_workers_that_came_will_do(cores, monkeypatch):
    monkeypatch.setattr(ray_nodes, "at_full_size", lambda: [{"CPU": cores + 1}])
    came = Ray(MINUTES, Clock()).wait_for(Workers(cores + 1, 1, "cpu"), up_to=99)
    assert came.count == cores


def test_a_group_that_starts_again_takes_the_nodes_that_have_been_added(cores):
    assert Ray(MINUTES, Clock()).wait_for(Workers(1, 1, "cpu"), up_to=99).count == cores
