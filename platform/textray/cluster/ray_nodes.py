"""The nodes of a Ray cluster: which are up, asking them a question, and waiting for more."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.exceptions import RayError, RayTaskError
from ray.util import placement_group, remove_placement_group

from textray.cluster import ray_private, resources
from textray.cluster.failures import NoNodes
from textray.cluster.resources import Machine, Workers
from textray.console import say

POLL_SECONDS = 5


def live() -> dict[str, Machine]:
    """Return the resources of the nodes that are up, by id."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def dead() -> set[str]:
    """Return the ids of the nodes that Ray knows to have died."""
    return {node["NodeID"] for node in ray.nodes() if not node["Alive"]}


def own() -> str:
    """Return the id of this process's node."""
    return ray.get_runtime_context().get_node_id()


def address(node_id: str) -> str:
    """Return a node's IP address."""
    return next(node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == node_id)


def pinned_to(node_id: str) -> dict[str, Any]:
    """Return the options that keep a task or an actor on a node."""
    return {"label_selector": {"ray.io/node-id": node_id}}


def is_embedded() -> bool:
    """Return whether this process started the cluster, which is then this machine alone."""
    return ray_private.started_the_head() and len(live()) == 1


def at_full_size() -> list[Machine]:
    """Return the cluster's machines once its autoscaler has started all that it may."""
    now = list(live().values())
    cluster_file = Path.home() / ray_private.AUTOSCALER_FILE
    if is_embedded() or not cluster_file.exists():
        return now
    head = [machine for machine in now if ray_private.HEAD_RESOURCE in machine]
    full = head + resources.launchable_machines(yaml.safe_load(cluster_file.read_bytes()))
    return full if len(full) > len(now) else now


def ask_others[R](question: Callable[[], R]) -> dict[str, R]:
    """Return each other node's answer. One that has just died is waited for until Ray knows it."""
    # If a trial asks, the default would hold the task to that trial's placement group.
    task = ray.remote(num_cpus=0, scheduling_strategy="DEFAULT")(lambda: question())
    asked = {task.options(**pinned_to(node)).remote(): node for node in live() if node != own()}
    answers = {}
    while asked:
        for ready in ray.wait(list(asked), timeout=1)[0]:
            node = asked.pop(ready)
            try:
                answers[node] = ray.get(ready)
            except RayTaskError:
                raise
            except RayError:  # the node died
                continue
        still_up = live()
        asked = {pending: node for pending, node in asked.items() if node in still_up}
    return answers


def any_lost_since(dead_before: set[str]) -> bool:
    """Return whether a node has died that was not among these, as `dead` gave them earlier."""
    ask_others(lambda: None)  # it returns once Ray knows which nodes are dead
    return bool(dead() - dead_before)


class NodeWait:
    """Limits the time for which the live nodes have no room for some workers. Ray sets none."""

    def __init__(self, needed: Workers, minutes: float) -> None:
        self.needed = needed
        self.minutes = minutes
        self._short_since: float | None = None

    def check(self) -> bool:
        """Return whether nodes are missing now, and raise if they have been for too long."""
        if self.needed.room_on(live().values()) >= self.needed.count:
            self._short_since = None
            return False
        if self._short_since is None:
            self._short_since = time.monotonic()
            say(f"Waiting up to {self.minutes:g} min for nodes with room for {self.needed}.")
        elif time.monotonic() - self._short_since > 60 * self.minutes:
            raise NoNodes(
                f"After {self.minutes:g} min the cluster still has no room for {self.needed}. "
                "See `ray status`, then run the same command, or raise wait_minutes."
            )
        return True


def wait_for_room(workers: Workers, minutes: float) -> None:
    """Wait until the workers fit: for nodes within `minutes`, and for other jobs without limit.

    It waits with a reservation, which is also what makes an autoscaler start nodes. That must be
    the only one. Spares would be withdrawn just as Ray places them, which loses their CPUs for
    good, and cancelling spare tasks can abort this process.
    """
    if is_embedded():
        return
    reservation = placement_group([workers.each] * workers.count)
    node_wait = NodeWait(workers, minutes)
    polls_with_room = 0
    try:
        node_wait.check()
        while not reservation.wait(POLL_SECONDS):
            if not node_wait.check():
                polls_with_room += 1
                if polls_with_room == 2:
                    say(f"Waiting for other jobs to leave room for {workers}.")
    finally:
        remove_placement_group(reservation)
