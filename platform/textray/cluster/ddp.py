"""Run a function on a group of DDP workers, with Ray Train."""

import logging
import signal
import tempfile
import uuid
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
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train import ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _TorchBackend
from ray.train.v2.api.config import FailureConfig, RunConfig
from ray.util.queue import Queue

from textray.cluster import alone, nodes, session
from textray.cluster.resources import Workers
from textray.inference import devices
from textray.storage.paths import AnyPath

E = TypeVar("E")


def run(
    work: Callable[[torch.device, Callable[[E], None]], None],
    budget: Workers,
    scratch: AnyPath,
    on_event: Callable[[E], None],
) -> None:
    """Call `work(device, report)` on every worker. What they report reaches `on_event` here."""
    if not nodes.has_ray():
        return alone.run(work, budget.device, budget.threads, on_event)
    events = Queue(actor_options={"num_cpus": 0, **nodes.pinned(nodes.own())})

    def on_each_worker() -> None:
        devices.dedicate_process(budget.threads)
        devices.choose(budget.device)  # which refuses, by name, a card that PyTorch cannot use
        work(ray.train.torch.get_device(), events.put)

    def listen() -> None:
        for event in iter(events.get, None):
            on_event(event)

    logging.getLogger("ray.train").setLevel(logging.WARNING)
    on_gpu, local = budget.device == "gpu", nodes.on_loopback()
    backend = "nccl" if on_gpu else "gloo"
    with tempfile.TemporaryDirectory() as meeting, ThreadPoolExecutor(1) as pool:
        trainer = (_LocalTrainer if local else TorchTrainer)(
            on_each_worker,
            torch_config=_FileConfig(backend, folder=meeting) if local else TorchConfig(backend),
            scaling_config=ScalingConfig(
                num_workers=budget.workers, use_gpu=on_gpu, resources_per_worker=budget.each
            ),
            run_config=_one_attempt(scratch),
        )
        listening = pool.submit(listen)
        try:
            with _interruptible():
                trainer.fit()
        finally:
            events.put(None)
    return listening.result()


def _one_attempt(scratch: AnyPath) -> Any:  # mypy sees Train v1's RunConfig
    path, filesystem = str(scratch), None
    if not isinstance(scratch, Path):
        path, filesystem = scratch.path, PyFileSystem(FSSpecHandler(scratch.fs))
    return RunConfig(
        name=uuid.uuid4().hex,
        storage_path=path,
        storage_filesystem=filesystem,
        failure_config=FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
    )


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ray Train answers Ctrl-C by exiting as if all were well."""
    try:
        with session.handlers_kept(signal.SIGINT):
            yield
    except SystemExit:
        raise KeyboardInterrupt from None


class _LocalTrainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Leave out the cleaner, a process that polls a dashboard which embedded Ray lacks."""
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]  # mypy sees Train v1
        return [c for c in callbacks if type(c).__name__ != "PlacementGroupCleanerCallback"]


@dataclass
class _FileConfig(TorchConfig):
    """Workers meet through a file, because torch's TCP store listens on every interface."""

    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class _FileBackend(_TorchBackend):
    def on_start(self, worker_group: Any, config: Any) -> None:
        size = len(worker_group)

        def join(rank: int) -> None:
            store = dist.FileStore(f"{config.folder}/rendezvous", size)
            timeout = timedelta(seconds=config.timeout_s)
            store.set_timeout(timeout)  # torch does that only for a store that it makes itself
            dist.init_process_group(
                config.backend, timeout=timeout, world_size=size, rank=rank, store=store
            )

        ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])
