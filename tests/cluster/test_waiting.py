"""Waiting for workers, as a job does on a cluster that it did not start."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from ray.util import placement_group, placement_group_table, remove_placement_group

from textray import console
from textray.cluster import nodes, waiting
from textray.cluster.resources import Budget
from textray.settings import Hardware


@pytest.fixture(autouse=True)
def cores(cluster, monkeypatch):
    monkeypatch.setattr(nodes, "is_embedded", lambda: False)
    monkeypatch.setattr(waiting, "POLL_SECONDS", 1)
    return nodes.own_cores()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def asked_for(shape):
    """What an autoscaler would see."""
    usage = ray._private.worker.global_worker.gcs_client.get_all_resource_usage()
    return sum(
        each.num_ready_requests_queued + each.num_infeasible_requests_queued + each.backlog_size
        for each in usage.resource_usage_data.resource_load_by_shape.resource_demands
        if dict(each.shape) == shape
    )


def test_no_reservation_is_withdrawn_while_ray_may_be_placing_it(cores):
    """Ray would never give its CPUs back."""
    earlier = placement_group_table()
    waiting.for_one(Budget(4 * cores, 1, "cpu"), Hardware())
    waiting.for_all(Budget(cores, 1, "cpu"), Hardware(workers=cores))

    groups = [group for key, group in placement_group_table().items() if key not in earlier]
    placed = {all(group["bundles_to_node_id"].values()) for group in groups}
    assert placed == {True}
    until(lambda: ray.available_resources().get("CPU") == cores)


def test_all_the_workers_are_asked_for_while_another_job_holds_the_cpus(cores):
    other = placement_group([{"CPU": cores}])
    assert other.wait(60)
    with ThreadPoolExecutor(1) as pool:
        try:
            job = pool.submit(waiting.for_one, Budget(5, 1, "cpu"), Hardware())
            until(lambda: asked_for({"CPU": 1}) >= 5)
            assert not job.done()
        finally:
            remove_placement_group(other)
        job.result(60)


def test_a_job_that_gives_up_asks_for_no_more_nodes(cores):
    with console.stderr.capture() as said, pytest.raises(waiting.NoNodes):
        waiting.for_one(Budget(3, cores + 1, "cpu"), Hardware(wait_minutes=0.05))
    assert f"for nodes with room for {cores + 1} CPUs" in said.get()
    until(lambda: not asked_for({"CPU": cores + 1}))
