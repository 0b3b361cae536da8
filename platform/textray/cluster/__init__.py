"""Where work runs. `open_backend` chooses `Local` or `Ray` once, and the rest is handed that.

Only the files whose names start with `ray_`, and `submission.py`, import Ray.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate

from textray.clock import Clock
from textray.cluster import resources
from textray.cluster.backend import Backend
from textray.cluster.local import Local
from textray.jobs import Hardware
from textray.storage.paths import AnyPath

# One process is through so many bytes of input in about the time that Ray takes to start.
SMALL_TO_TRAIN = 32 * 2**20
SMALL_TO_SCORE = 4 * 2**20


@contextmanager
def open_backend(
    hardware: Hardware,
    inputs: Iterable[AnyPath],
    small_bytes: int,
    *,
    clock: Clock | None = None,
    has_trials: bool = False,
) -> Iterator[Backend]:
    """Yield the backend that suits a job. The `clock` is stopped while it waits for nodes."""
    if not needs_ray(hardware, inputs, small_bytes, has_trials):
        with Local() as backend:
            yield backend
        return

    from textray.cluster import ray_backend, ray_session

    with ray_session.connected(cluster_address(hardware)):
        yield ray_backend.Ray(hardware.wait_minutes, clock or Clock())


def needs_ray(
    hardware: Hardware, inputs: Iterable[AnyPath], small_bytes: int, has_trials: bool = False
) -> bool:
    """Decide whether a job runs on Ray: if it is asked to, or has enough to spread."""
    if hardware.workers or cluster_address(hardware) or _program_has_started_ray():
        return True
    if resources.own_cores() == 1:
        return False
    if has_trials and hardware.device != "cpu" and resources.usable_gpus() > 1:
        return True  # `Local` would leave all but one of them idle
    sizes = accumulate(path.stat().st_size for path in inputs)
    return any(size > small_bytes for size in sizes)


def cluster_address(hardware: Hardware) -> str | None:
    """Return the address of the cluster that the user named, if any."""
    address = hardware.address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


def _program_has_started_ray() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()
