"""Waiting for workers, as a job does on a cluster that it did not start."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from ray.util import placement_group, placement_group_table, remove_placement_group

from servers import until
from textray.cluster import nodes, waiting
from textray.cluster.resources import Workers
from textray.jobs import Hardware


@pytest.fixture(autouse=True)
def cores(cluster, monkeypatch):
    monkeypatch.setattr(nodes, "is_embedded", lambda: False)
    monkeypatch.setattr(waiting, "POLL_SECONDS", 1)
    return nodes.own_cores()


def groups_since(earlier):
    return [group for key, group in placement_group_table().items() if key not in earlier]


def test_no_reservation_is_withdrawn_while_ray_may_be_placing_it(cores):
    """Ray would never give its CPUs back."""
    earlier = placement_group_table()
    waiting.for_one(Workers(4 * cores, 1, "cpu"), Hardware())
    waiting.for_all(Workers(cores, 1, "cpu"), Hardware(workers=cores))

    placed = {all(group["bundles_to_node_id"].values()) for group in groups_since(earlier)}
    assert placed == {True}
    until(lambda: ray.available_resources().get("CPU") == cores, seconds=60)


def test_another_jobs_cpus_are_waited_for_past_the_limit_on_nodes(cores, monkeypatch):
    monkeypatch.setattr(waiting, "say", (said := []).append)
    other = placement_group([{"CPU": cores}])
    assert other.wait(60)
    with ThreadPoolExecutor(1) as pool:
        try:
            job = pool.submit(waiting.for_one, Workers(5, 1, "cpu"), Hardware(wait_minutes=0.001))
            until(lambda: said, seconds=60)
            assert not job.done()
        finally:
            remove_placement_group(other)
        job.result(60)
    assert said == ["Waiting for other jobs to leave room for 1 CPU."]


def test_a_job_that_gives_up_asks_for_no_more_nodes(cores):
    earlier = placement_group_table()
    with pytest.raises(waiting.NoNodes, match=f"no room for {cores + 1} CPUs"):
        waiting.for_one(Workers(3, cores + 1, "cpu"), Hardware(wait_minutes=0.001))
    assert [group["state"] for group in groups_since(earlier)] == ["REMOVED"]
