"""Fitting workers to the cluster before any is started, since Ray would wait for ever."""

import ipaddress
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import ray

from textray.errors import require
from textray.settings import Hardware

GPU_WORKER_THREADS = 4


@dataclass(frozen=True)
class Budget:
    workers: int
    threads: int  # CPUs for each worker
    device: Literal["cpu", "gpu"]

    def __str__(self) -> str:
        each = "a GPU" if self.device == "gpu" else f"{self.threads} CPU{'s' * (self.threads > 1)}"
        return f"{self.workers} workers with {each} each" if self.workers > 1 else each


def budget(hardware: Hardware, cpus_per_worker: int | None = None) -> Budget:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if on_loopback() and "GPU" in nodes[0]:
        import torch

        # Ray counts cards that a CPU build of PyTorch cannot use.
        nodes = [{**node, "GPU": min(node["GPU"], torch.cuda.device_count())} for node in nodes]
    return fit(hardware, nodes, cpus_per_worker)


def fit(
    hardware: Hardware, nodes: Sequence[Mapping[str, float]], cpus_per_worker: int | None
) -> Budget:
    """By default a worker for each GPU; without GPUs, one for each node or `cpus_per_worker`."""
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    has_gpu = any(gpus for _, gpus in sizes)
    require(has_gpu or hardware.device != "gpu", "No GPU was found. Use --device cpu.")
    on_gpu = has_gpu and hardware.device != "cpu"

    def room(threads: int) -> int:
        return sum(min(cpus // threads, gpus if on_gpu else cpus) for cpus, gpus in sizes)

    most, unit = room(1), "GPU" if on_gpu else "CPU"
    require(most, "The cluster has no CPU to run on.")
    widest = GPU_WORKER_THREADS if on_gpu else max(cpus for cpus, _ in sizes)
    workers = hardware.workers or (most if on_gpu else room(min(cpus_per_worker or widest, widest)))
    require(
        workers <= most,
        f"--workers {workers} needs a {unit} for each, and there is room for {most}. "
        f"Use --workers {most} or fewer.",
    )
    threads = max(n for n in range(1, widest + 1) if room(n) >= workers)
    return Budget(workers, threads, "gpu" if on_gpu else "cpu")


def on_loopback() -> bool:
    """Whether the whole cluster is this machine, closed to others."""
    return ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback
