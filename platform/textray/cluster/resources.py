"""Fitting workers to the cluster before any is started, since Ray would wait for ever."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from textray.cluster import nodes
from textray.cluster.nodes import Shape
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

    @property
    def each(self) -> dict[str, float]:
        return {"CPU": self.threads} | ({"GPU": 1} if self.device == "gpu" else {})

    def room(self, shapes: Iterable[Shape]) -> int:
        """How many such workers these nodes hold."""
        return sum(
            int(min(shape.get(name, 0) // amount for name, amount in self.each.items()))
            for shape in shapes
        )


def budget(hardware: Hardware, cpus_per_worker: int | None = None) -> Budget:
    """Judged by what the cluster can provide, whether or not those nodes are up."""
    shapes = nodes.at_full_size()
    if nodes.is_embedded() and "GPU" in shapes[0]:
        import torch

        # Ray counts cards that a CPU build of PyTorch cannot use.
        shapes = [{**shapes[0], "GPU": min(shapes[0]["GPU"], torch.cuda.device_count())}]
    if nodes.on_kuberay():
        shapes += taken_on_trust(hardware, shapes)
    return fit(hardware, shapes, cpus_per_worker)


def taken_on_trust(hardware: Hardware, shapes: Sequence[Shape]) -> list[Shape]:
    """The least nodes that must yet come, on a cluster that does not say what it can add."""
    require(
        hardware.device != "auto" or any("GPU" in shape for shape in shapes),
        "No GPU node is up, and KubeRay does not say whether it can add one. "
        "Pass --device gpu with --workers N, or --device cpu.",
    )
    least = Budget(hardware.workers or 1, 1, "cpu" if hardware.device == "cpu" else "gpu")
    return [least.each] * (least.workers - least.room(shapes))


def fit(hardware: Hardware, shapes: Sequence[Shape], cpus_per_worker: int | None) -> Budget:
    """By default a worker for each GPU; without GPUs, one for each node or `cpus_per_worker`."""
    has_gpu = any(shape.get("GPU") for shape in shapes)
    require(has_gpu or hardware.device != "gpu", "No GPU was found. Use --device cpu.")
    on_gpu = has_gpu and hardware.device != "cpu"
    device: Literal["cpu", "gpu"] = "gpu" if on_gpu else "cpu"

    def room(threads: int) -> int:
        return Budget(1, threads, device).room(shapes)

    most = room(1)
    require(most, "The cluster has no CPU to run on.")
    widest = GPU_WORKER_THREADS if on_gpu else int(max(shape.get("CPU", 0) for shape in shapes))
    workers = hardware.workers or (most if on_gpu else room(min(cpus_per_worker or widest, widest)))
    require(
        workers <= most,
        f"--workers {workers} needs a {device.upper()} for each, and there is room for {most}. "
        f"Use --workers {most} or fewer.",
    )
    return Budget(workers, max(n for n in range(1, widest + 1) if room(n) >= workers), device)
