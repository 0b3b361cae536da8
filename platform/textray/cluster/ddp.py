"""Run a function on a group of DDP workers, with Ray Train."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import ray.train.torch
import torch
import torch.distributed as dist
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _TorchBackend
from ray.util.queue import Queue

from textray.cluster.resources import Budget, on_loopback
from textray.inference import devices

E = TypeVar("E")


def run(
    work: Callable[[torch.device, Callable[[E], None]], None],
    budget: Budget,
    scratch: Path,
    on_event: Callable[[E], None],
) -> None:
    """Call `work(device, report)` on every worker. What they report reaches `on_event` here."""
    events = Queue(actor_options={"num_cpus": 0})

    def on_each_worker() -> None:
        devices.dedicate_process(budget.threads)
        work(ray.train.torch.get_device(), events.put)

    def listen() -> None:
        for event in iter(events.get, None):
            on_event(event)

    logging.getLogger("ray.train").setLevel(logging.WARNING)
    gpus = int(budget.device == "gpu")
    backend = "nccl" if gpus else "gloo"
    local = on_loopback()
    trainer = (_LocalTrainer if local else TorchTrainer)(
        on_each_worker,
        torch_config=_FileConfig(backend, folder=scratch) if local else TorchConfig(backend),
        scaling_config=ScalingConfig(
            num_workers=budget.workers,
            use_gpu=bool(gpus),
            resources_per_worker={"CPU": budget.threads, "GPU": gpus},
        ),
        run_config=RunConfig(name=scratch.name, storage_path=str(scratch)),
    )
    with ThreadPoolExecutor(1) as pool:
        listening = pool.submit(listen)
        try:
            with _interruptible():
                trainer.fit()
        finally:
            events.put(None)
    events.shutdown(force=True)
    listening.result()


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ray Train answers Ctrl-C by exiting as if all were well, and never removes its handler."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


class _LocalTrainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Leave out the cleaner, a process that polls a dashboard which embedded Ray lacks."""
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]  # mypy sees Train v1
        return [c for c in callbacks if type(c).__name__ != "PlacementGroupCleanerCallback"]


@dataclass
class _FileConfig(TorchConfig):
    """Workers meet through a file, because torch's TCP store listens on every interface."""

    folder: Path = Path()

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class _FileBackend(_TorchBackend):
    def on_start(self, worker_group: Any, config: Any) -> None:
        size = len(worker_group)

        def join(rank: int) -> None:
            store = dist.FileStore(str(config.folder / "rendezvous"), size)
            timeout = timedelta(seconds=config.timeout_s)
            dist.init_process_group(
                config.backend, timeout=timeout, world_size=size, rank=rank, store=store
            )

        ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])
