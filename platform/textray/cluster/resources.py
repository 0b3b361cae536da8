"""Fitting workers to machines. It is done before any worker starts, as Ray would wait for ever."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from textray.console import say
from textray.errors import require
from textray.jobs import Hardware

Machine = Mapping[str, float]  # its resources by Ray's names, such as {"CPU": 8, "GPU": 1}

GPU_WORKER_THREADS = 4
TRIALS_PER_CPU_NODE = 4  # each costs memory, and one that waits its turn learns from the others
GPU_FRACTIONS = 10_000  # the steps in which Ray counts a share of a GPU


@dataclass(frozen=True)
class Workers:
    """Some workers that are all alike, and what each of them gets."""

    count: int
    threads: int  # CPUs for each
    device: Literal["cpu", "gpu"]
    sharers: int = 1  # workers on one GPU

    def __str__(self) -> str:
        if self.device == "gpu":
            each = "a GPU" if self.sharers == 1 else f"1/{self.sharers} of a GPU"
        else:
            each = "1 CPU" if self.threads == 1 else f"{self.threads} CPUs"
        return f"{self.count} workers with {each} each" if self.count > 1 else each

    @property
    def each(self) -> dict[str, float]:
        """The resources of one worker, as Ray takes them."""
        if self.device == "cpu":
            return {"CPU": self.threads}
        return {"CPU": self.threads, "GPU": GPU_FRACTIONS // self.sharers / GPU_FRACTIONS}

    def tags(self) -> dict[str, Any]:
        """Describe the workers for an MLflow run."""
        return {
            "workers": self.count,
            "threads": self.threads,
            "device": self.device,
            "sharers": self.sharers,
        }

    def room_on(self, machines: Iterable[Machine]) -> int:
        """Return how many such workers the machines hold."""
        total = 0
        for machine in machines:
            room = machine.get("CPU", 0) // self.threads
            if self.device == "gpu":
                room = min(room, machine.get("GPU", 0) * self.sharers)
            total += int(room)
        return total


@cache
def own_cores() -> int:
    """Return the cores that this process may use, within its affinity and container's limit."""
    import joblib

    return joblib.cpu_count()


@cache
def usable_gpus() -> int:
    """Return how many of this machine's GPUs PyTorch can use. The user hears once why not all."""
    from textray.inference import devices

    count, obstacle = devices.usable_gpus()
    if obstacle:
        say(obstacle, "yellow")
    return count


def fit_workers(
    hardware: Hardware, machines: Sequence[Machine], cpus_per_worker: int | None
) -> Workers:
    """Return the workers that the user asked for, or else one for each GPU.

    Without GPUs the default is one for each machine, or for each `cpus_per_worker`.
    """
    has_gpu = any(machine.get("GPU") for machine in machines)
    require(has_gpu or hardware.device != "gpu", "No GPU was found. Use --device cpu.")
    device: Literal["cpu", "gpu"] = "gpu" if has_gpu and hardware.device != "cpu" else "cpu"

    def room_with(threads: int) -> int:
        return Workers(1, threads, device).room_on(machines)

    most = room_with(1)
    require(most, "The cluster has no CPU to run on.")
    if device == "gpu":
        most_threads = GPU_WORKER_THREADS
        count = hardware.workers or most
    else:
        most_threads = int(max(machine.get("CPU", 0) for machine in machines))
        count = hardware.workers or room_with(min(cpus_per_worker or most_threads, most_threads))
    require(
        count <= most,
        f"--workers {count} needs a {device.upper()} for each, and there is room for {most}. "
        f"Use --workers {most} or fewer.",
    )
    threads = max(n for n in range(1, most_threads + 1) if room_with(n) >= count)
    return Workers(count, threads, device)


def fit_trials(
    hardware: Hardware, machines: Sequence[Machine], trials: int, concurrent: int | None
) -> tuple[Workers, int]:
    """Return one trial's workers, and how many trials run at a time.

    If the user asks for more at a time than there are GPUs, the trials share the GPUs.
    """
    widest = fit_workers(replace(hardware, workers=hardware.workers or 1), machines, None)
    narrowest = replace(widest, threads=1)
    if concurrent:
        concurrent = min(concurrent, trials)
        if narrowest.device == "gpu" and narrowest.count == 1:
            sharers = math.ceil(concurrent / narrowest.room_on(machines))
            narrowest = replace(narrowest, sharers=sharers)

    most = narrowest.room_on(machines) // narrowest.count
    require(
        (concurrent or 1) <= most,
        f"--concurrent {concurrent} is too many: there is room for {most} with {narrowest}.",
    )
    if not concurrent:
        concurrent = min(most, trials)
        if narrowest.device == "cpu":
            cpu_nodes = sum("CPU" in machine for machine in machines)
            concurrent = min(concurrent, TRIALS_PER_CPU_NODE * cpu_nodes)

    for threads in range(widest.threads, 1, -1):
        workers = replace(narrowest, threads=threads)
        if workers.room_on(machines) >= concurrent * workers.count:
            return workers, concurrent
    return narrowest, concurrent


def launchable_machines(cluster_file: Mapping[str, Any]) -> list[Machine]:
    """Return the worker nodes that a cluster file lets the autoscaler start, GPU nodes first."""
    most = cluster_file.get("max_workers", 0)
    machines: list[Machine] = []
    for node_type in cluster_file.get("available_node_types", {}).values():
        if node_type.get("resources"):
            machines += [node_type["resources"]] * node_type.get("max_workers", most)
    return sorted(machines, key=lambda machine: -machine.get("GPU", 0))[:most]


def machines_assumed_addable(hardware: Hardware, machines: Sequence[Machine]) -> list[Machine]:
    """Return the least machines that must yet come, where a cluster hides what it can add."""
    require(
        hardware.device != "auto" or any("GPU" in machine for machine in machines),
        "No GPU node is up, and KubeRay does not say whether it can add one. "
        "Pass --device gpu with --workers N, or --device cpu.",
    )
    least = Workers(hardware.workers or 1, 1, "cpu" if hardware.device == "cpu" else "gpu")
    return [least.each] * (least.count - least.room_on(machines))
