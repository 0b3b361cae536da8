"""Every name of Ray's that is not public API, each behind a function that says why it is needed.

`pyproject.toml` holds Ray to one minor version, and `tests/cluster/test_ray_private.py` fails on
another, so that this file is checked at each upgrade. Ray Train imports torch, so its names are
imported only where they are used.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants, state, worker
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.util.placement_group import PlacementGroup, remove_placement_group

TESTED_VERSION = "2.61"

HEAD_RESOURCE = "node:__internal_head__"
KUBERAY_VARIABLE = "RAY_USAGE_STATS_KUBERAY_IN_USE"
# Where `ray up` leaves the cluster's file, in the home folder. If there is none, Ray's head asks
# the cloud metadata services where it runs, even with usage statistics off.
AUTOSCALER_FILE = "ray_bootstrap_config.yaml"

EMBEDDED_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback, and look for no outer address
    "RAY_enable_metrics_collection": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
# Tune's newer output goes to standard output, whatever `verbose` says.
TUNE_VARIABLES = {"RAY_AIR_NEW_OUTPUT": "0"}

# The wording of the Jobs API: how a job's log opens, and its message if the command itself failed.
JOB_LOG_OPENING = r"\S+ \S+\tINFO job_manager|Running entrypoint for job"
JOB_COMMAND_FAILED = "Job entrypoint command "


@contextmanager
def kept_to_loopback() -> Iterator[None]:
    """Keep this process's part of Ray on loopback. Ray reads that variable only on import."""
    before = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def temp_folder_option(folder: Path) -> dict[str, Any]:
    """Return the option of `ray.init` that puts Ray's sockets and logs in a folder."""
    return {"_temp_dir": str(folder)}


def started_the_head() -> bool:
    """Return whether this process started Ray's head, and did not join it."""
    node = worker.global_worker.node
    return node is not None and node.is_head()


def on_kuberay() -> bool:
    """Return whether KubeRay started this node."""
    return KUBERAY_VARIABLE in os.environ


def stream_blocks(dataset: Any) -> tuple[Iterator[list[Any]], Callable[[], None]]:
    """Start a dataset. Return its batches of block references, and a function that stops it.

    The public iterators cannot be stopped from another thread, and wait without end for a node.
    """
    executor = dataset._create_executor()
    bundles = dataset._build_bundle_iterator(executor)
    references = (list(bundle.block_refs) for bundle in bundles)
    return references, lambda: executor.shutdown(force=True)


def loopback_trainer(work: Callable[[], None], library: str, folder: str, **options: Any) -> Any:
    """Return a `TorchTrainer` for a Ray that is closed to other machines.

    Its workers meet through a file in `folder`, because torch's TCP store listens on every
    interface. And it leaves out a cleaner that polls the dashboard, which an embedded Ray lacks.
    """
    import torch.distributed as dist
    from ray.train.torch import TorchConfig, TorchTrainer
    from ray.train.torch.config import _TorchBackend

    class FileBackend(_TorchBackend):
        def on_start(self, worker_group: Any, config: Any) -> None:
            size = len(worker_group)
            timeout = timedelta(seconds=config.timeout_s)

            def join(rank: int) -> None:
                store = dist.FileStore(f"{folder}/rendezvous", size)
                store.set_timeout(timeout)  # torch does that only for a store that it makes itself
                dist.init_process_group(
                    library, timeout=timeout, world_size=size, rank=rank, store=store
                )

            ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])

    @dataclass
    class FileConfig(TorchConfig):
        @property
        def backend_cls(self) -> type:
            return FileBackend

    class Trainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            callbacks = super()._create_default_callbacks()  # type: ignore[misc]  # mypy sees v1
            return [c for c in callbacks if type(c).__name__ != "PlacementGroupCleanerCallback"]

    return Trainer(work, torch_config=FileConfig(library), **options)


def is_startup_timeout(error: Exception) -> bool:
    """Return whether Ray Train gave up because it found no room for its workers in a minute."""
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    return isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError)


def release_dead_reservations(wait_seconds: float = 0) -> None:
    """Free the CPUs and GPUs of this job's killed DDP trials, which would starve all later work.

    It waits so long for the controllers that are still alive to die. Ray Train has a cleaner for
    this, but that needs a dashboard.
    """
    deadline = time.monotonic() + wait_seconds
    while _release_and_count_the_rest() and time.monotonic() < deadline:
        time.sleep(0.2)


def _release_and_count_the_rest() -> int:
    job = ray.get_runtime_context().get_job_id()
    still_held = 0
    for row in state.state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(row)
        if group.creator_job_id.hex() != job or group.state == group.REMOVED:
            continue
        creator = state.actors(group.creator_actor_id.hex())
        if creator.get("ActorClassName") != "TrainController":
            continue
        if creator["State"] == "DEAD":
            remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
        else:
            still_held += 1
    return still_held
