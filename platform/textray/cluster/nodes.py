"""The machines of a cluster: those that are up, and those that it can add.

A small job starts no Ray. Its one node is this machine, with at most one of the GPUs.
"""

import ipaddress
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import ray
import yaml
from ray._private.utils import get_num_cpus
from ray.exceptions import RayError, RayTaskError

R = TypeVar("R")

Shape = Mapping[str, float]  # a node's resources

AUTOSCALER_FILE = "~/ray_bootstrap_config.yaml"  # where `ray up` leaves the cluster's file
HEAD = "node:__internal_head__"


def has_ray() -> bool:
    return ray.is_initialized()


def can_spread() -> bool:
    """A trial cannot: it holds the CPUs that its tasks would wait for."""
    return has_ray() and ray.get_runtime_context().worker.mode != ray.WORKER_MODE


def is_embedded() -> bool:
    """Whether this process started the cluster, if any, which is then this machine alone."""
    if not has_ray():
        return True
    node = ray._private.worker.global_worker.node
    return node is not None and node.is_head() and len(live()) == 1


def on_loopback() -> bool:
    """Whether the whole cluster is this machine, closed to others."""
    return ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback


def live() -> dict[str, Shape]:
    return {node["NodeID"]: node["Resources"] for node in _all() if node["Alive"]}


def dead() -> set[str]:
    return {node["NodeID"] for node in _all() if not node["Alive"]}


def own() -> str:
    return ray.get_runtime_context().get_node_id() if has_ray() else "here"


def own_cores() -> int:
    """Within a container's limit, which torch does not heed."""
    return int(live()[own()].get("CPU") or get_num_cpus())


def _all() -> list[dict[str, Any]]:
    if has_ray():
        return ray.nodes()
    return [{"NodeID": own(), "Alive": True, "Resources": {"CPU": get_num_cpus(), "GPU": 1}}]


def pinned(node: str) -> dict[str, Any]:
    """Options that keep a task or an actor on a node."""
    return {"label_selector": {"ray.io/node-id": node}}


def at_full_size() -> list[Shape]:
    """The cluster with every node that its autoscaler may start, GPU nodes first."""
    now, file = list(live().values()), Path(AUTOSCALER_FILE).expanduser()
    if is_embedded() or not file.exists():
        return now
    full = [shape for shape in now if HEAD in shape] + offered(yaml.safe_load(file.read_bytes()))
    return full if len(full) > len(now) else now


def offered(config: Mapping[str, Any]) -> list[Shape]:
    most = config.get("max_workers", 0)
    shapes = [
        kind["resources"]
        for kind in config.get("available_node_types", {}).values()
        for _ in range(kind.get("max_workers", most) if kind.get("resources") else 0)
    ]
    return sorted(shapes, key=lambda shape: -shape.get("GPU", 0))[:most]


def on_kuberay() -> bool:
    """Its operator can add nodes too, but does not tell a job which."""
    return "RAY_USAGE_STATS_KUBERAY_IN_USE" in os.environ and not is_embedded()


def ask_others(question: Callable[[], R]) -> dict[str, R]:
    """Each other node's answer. One that has just died is waited for until Ray knows it."""
    # Asked by a trial, it would otherwise be held to that trial's placement group.
    task = ray.remote(num_cpus=0, scheduling_strategy="DEFAULT")(lambda: question())
    asked = {task.options(**pinned(n)).remote(): n for n in live() if n != own()}
    answers = {}
    while asked:
        for ready in ray.wait(list(asked), timeout=1)[0]:
            node = asked.pop(ready)
            try:
                answers[node] = ray.get(ready)
            except RayTaskError:
                raise
            except RayError:
                continue
        up = live()
        asked = {pending: node for pending, node in asked.items() if node in up}
    return answers


def address(node: str) -> str:
    return next(each["NodeManagerAddress"] for each in ray.nodes() if each["NodeID"] == node)
