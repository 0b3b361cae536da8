"""Fitting workers to the cluster before any is started, since Ray would wait for ever."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from textray.cluster import nodes
from textray.cluster.nodes import Shape
from textray.console import say
from textray.errors import require
from textray.jobs import Hardware

GPU_WORKER_THREADS = 4
USEFUL_ROWS = 128  # of each batch, for a worker that has a GPU
TRIALS_PER_CPU_NODE = 4  # each costs memory, and one that waits its turn learns from the others


@dataclass(frozen=True)
class Workers:
    workers: int
    threads: int  # CPUs for each worker
    device: Literal["cpu", "gpu"]
    sharers: int = 1  # workers on one GPU

    def __str__(self) -> str:
        each = f"{self.threads} CPU{'s' * (self.threads > 1)}"
        if self.device == "gpu":
            each = "a GPU" if self.sharers == 1 else f"1/{self.sharers} of a GPU"
        return f"{self.workers} workers with {each} each" if self.workers > 1 else each

    @property
    def each(self) -> dict[str, float]:
        share = 10_000 // self.sharers / 10_000  # Ray counts in these steps
        return {"CPU": self.threads} | ({"GPU": share} if self.device == "gpu" else {})

    def room(self, shapes: Iterable[Shape]) -> int:
        """How many such workers these nodes hold."""

        def room(shape: Shape) -> float:
            by_cpus = shape.get("CPU", 0) // self.threads
            by_gpus = shape.get("GPU", 0) * self.sharers
            return min(by_cpus, by_gpus) if self.device == "gpu" else by_cpus

        return sum(int(room(shape)) for shape in shapes)


def suited(hardware: Hardware, families: Iterable[str]) -> Hardware:
    """The hardware for a job of these families, which may have no use for the GPUs on offer."""
    if nodes.on_kuberay() or any("GPU" in shape for shape in nodes.at_full_size()):
        from textray import models  # which imports torch, and so takes seconds

        return replace(hardware, device=models.device_for(families, hardware.device))
    return hardware


def useful_workers(batch_size: int) -> int:
    """The most GPUs that a batch keeps busy. With fewer rows each, they mostly wait."""
    return max(batch_size // USEFUL_ROWS, 1)


def budget(hardware: Hardware, cpus_per_worker: int | None = None) -> Workers:
    return fit(hardware, _provided(hardware), cpus_per_worker)


def for_trials(hardware: Hardware, trials: int, concurrent: int | None) -> tuple[Workers, int]:
    everyone = replace(hardware, workers=(hardware.workers or 1) * (concurrent or 1))
    return fit_trials(hardware, _provided(everyone), trials, concurrent)


def _provided(hardware: Hardware) -> list[Shape]:
    """What the cluster can provide, whether or not those nodes are up."""
    shapes = nodes.at_full_size()
    if nodes.is_embedded() and "GPU" in shapes[0] and hardware.device != "cpu":
        shapes = [{**shapes[0], "GPU": min(shapes[0]["GPU"], _usable_gpus())}]
    if nodes.on_kuberay():
        shapes += taken_on_trust(hardware, shapes)
    return shapes


@cache
def _usable_gpus() -> int:
    """Ray also counts cards that this PyTorch cannot use. The user hears why, once."""
    from textray.inference import devices

    count, obstacle = devices.usable_gpus()
    if obstacle:
        say(obstacle, "yellow")
    return count


def taken_on_trust(hardware: Hardware, shapes: Sequence[Shape]) -> list[Shape]:
    """The least nodes that must yet come, on a cluster that does not say what it can add."""
    require(
        hardware.device != "auto" or any("GPU" in shape for shape in shapes),
        "No GPU node is up, and KubeRay does not say whether it can add one. "
        "Pass --device gpu with --workers N, or --device cpu.",
    )
    least = Workers(hardware.workers or 1, 1, "cpu" if hardware.device == "cpu" else "gpu")
    return [least.each] * (least.workers - least.room(shapes))


def fit(hardware: Hardware, shapes: Sequence[Shape], cpus_per_worker: int | None) -> Workers:
    """By default a worker for each GPU; without GPUs, one for each node or `cpus_per_worker`."""
    has_gpu = any(shape.get("GPU") for shape in shapes)
    require(has_gpu or hardware.device != "gpu", "No GPU was found. Use --device cpu.")
    on_gpu = has_gpu and hardware.device != "cpu"
    device: Literal["cpu", "gpu"] = "gpu" if on_gpu else "cpu"

    def room(threads: int) -> int:
        return Workers(1, threads, device).room(shapes)

    most = room(1)
    require(most, "The cluster has no CPU to run on.")
    widest = GPU_WORKER_THREADS if on_gpu else int(max(shape.get("CPU", 0) for shape in shapes))
    workers = hardware.workers or (most if on_gpu else room(min(cpus_per_worker or widest, widest)))
    require(
        workers <= most,
        f"--workers {workers} needs a {device.upper()} for each, and there is room for {most}. "
        f"Use --workers {most} or fewer.",
    )
    return Workers(workers, max(n for n in range(1, widest + 1) if room(n) >= workers), device)


def fit_trials(
    hardware: Hardware, shapes: Sequence[Shape], trials: int, concurrent: int | None
) -> tuple[Workers, int]:
    """One trial's workers, and how many trials run at once. More trials than GPUs share them."""
    alone = fit(replace(hardware, workers=hardware.workers or 1), shapes, None)
    least, on_gpu = replace(alone, threads=1), alone.device == "gpu"
    concurrent = concurrent and min(concurrent, trials)
    if concurrent and on_gpu and least.workers == 1:
        least = replace(least, sharers=-(-concurrent // least.room(shapes)))

    most = least.room(shapes) // least.workers
    require(
        (concurrent or 1) <= most,
        f"--concurrent {concurrent} is too many: there is room for {most} with {least}.",
    )
    machines = sum("CPU" in shape for shape in shapes)
    concurrent = concurrent or min(most, trials, most if on_gpu else TRIALS_PER_CPU_NODE * machines)
    choices = (replace(least, threads=threads) for threads in range(alone.threads, 0, -1))
    return next(c for c in choices if c.room(shapes) >= concurrent * c.workers), concurrent
