"""Running a group of DDP workers with Ray Train, once.

Ray Train can retry by itself, but it tells a pre-emption from a fault only if the node gave notice,
counts faults over the whole run, and waits without end for a node that never comes. So its retries
are off, and the caller has its own.
"""

import ipaddress
import logging
import signal
import tempfile
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import ray.train.torch
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.exceptions import RayActorError
from ray.train import PreemptionError, ScalingConfig, TrainingFailedError, WorkerGroupError
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Queue

from textray.cluster import failures, ray_nodes, ray_private, ray_session
from textray.cluster.backend import Report, Work
from textray.cluster.failures import NodeLost, WorkerDied
from textray.cluster.resources import Workers
from textray.inference import devices
from textray.storage.paths import AnyPath


class WorkRaised(Exception):
    """Carries an exception of the work itself, to tell it from Ray's reports of dead workers."""


def try_group(work: Work, workers: Workers, scratch: AnyPath, on_event: Report) -> bool:
    """Run `work` on all the workers. Return False if Ray Train found no room to start them."""
    dead_before = ray_nodes.dead()
    try:
        _run(work, workers, scratch, on_event)
    except TrainingFailedError as error:
        if ray_private.is_startup_timeout(error):
            return False
        if isinstance(error, PreemptionError) or ray_nodes.any_lost_since(dead_before):
            raise NodeLost from error
        raise _first_cause(error) from None
    return True


def _first_cause(error: Exception) -> Exception:
    """When one worker fails, the others complain of it. Return the one failure that is no echo."""
    if not isinstance(error, WorkerGroupError):
        return WorkerDied(failures.describe(error))
    reported = list(error.worker_failures.values())
    raised = [each.args[0] for each in reported if isinstance(each, WorkRaised)]
    if not raised or len(raised) < len(reported):
        return WorkerDied()
    return min(raised, key=failures.is_lost_peer)


def _run(work: Work, workers: Workers, scratch: AnyPath, on_event: Report) -> None:
    events = Queue(actor_options={"num_cpus": 0, **ray_nodes.pinned_to(ray_nodes.own())})

    def on_each_worker() -> None:
        try:
            devices.dedicate_process(workers.threads)
            devices.choose(workers.device)  # it refuses, by name, a card that PyTorch cannot use
            work(ray.train.torch.get_device(), events.put)
        except Exception as error:
            raise WorkRaised(failures.sendable(error)) from error

    def relay_events() -> None:
        try:
            for event in iter(events.get, None):
                on_event(event)
        except Exception:
            ray.kill(cast(Any, events.actor))  # so the next report fails, and that ends the group
            raise

    logging.getLogger("ray.train").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as meeting_folder, ThreadPoolExecutor(1) as thread:
        trainer = _trainer(on_each_worker, workers, scratch, meeting_folder)
        relaying = thread.submit(relay_events)
        try:
            with ray_session.signal_handlers_kept(signal.SIGINT):
                trainer.fit()
        except SystemExit:  # Ray Train answers Ctrl-C by exiting as if all were well
            raise KeyboardInterrupt from None
        finally:
            with suppress(RayActorError):
                events.put(None)
            relaying.result()  # if it failed, that is why the workers did


def _trainer(
    on_each_worker: Callable[[], None], workers: Workers, scratch: AnyPath, meeting_folder: str
) -> Any:
    on_gpu = workers.device == "gpu"
    library = "nccl" if on_gpu else "gloo"
    options: dict[str, Any] = {
        "scaling_config": ScalingConfig(
            num_workers=workers.count, use_gpu=on_gpu, resources_per_worker=workers.each
        ),
        "run_config": _config_for_one_attempt(scratch),
    }
    if ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:
        return ray_private.loopback_trainer(on_each_worker, library, meeting_folder, **options)
    return TorchTrainer(on_each_worker, torch_config=TorchConfig(library), **options)


def _config_for_one_attempt(scratch: AnyPath) -> Any:
    train: Any = ray.train  # mypy sees the classes of Ray Train v1
    if isinstance(scratch, Path):
        path, filesystem = str(scratch), None
    else:
        path, filesystem = scratch.path, PyFileSystem(FSSpecHandler(scratch.fs))
    return train.RunConfig(
        name=uuid.uuid4().hex,
        storage_path=path,
        storage_filesystem=filesystem,
        failure_config=train.FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
    )
