"""A connection to Ray: the caller's own, a cluster's, or an embedded one that stays on loopback."""

import logging
import os
import secrets
import shutil
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.request import getproxies

import ray
from ray._private import ray_constants

from textray.errors import TextrayError, require
from textray.jobs import Hardware
from textray.storage.paths import AnyPath

SMALL_TO_PREPARE = 32 * 2**20  # one process is through so many bytes before Ray would have started
OBJECT_STORE_BYTES = 2**30  # only chunks and one model pass through it
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"

_TOKEN = secrets.token_hex(32)  # Ray reads its token once in a process's life

_EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback, and look for no outer address
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
}


def as_needed(
    hardware: Hardware, inputs: Iterable[AnyPath], small: float
) -> AbstractContextManager[None]:
    """No Ray for up to `small` bytes, unless the job names a cluster or a number of workers."""
    sizes = accumulate(path.stat().st_size for path in inputs)
    if hardware.workers or _cluster(hardware.address) or any(size > small for size in sizes):
        return connected(hardware.address)
    return nullcontext()


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    with _joined(cluster) if (cluster := _cluster(address)) else _embedded():
        yield


def _cluster(address: str | None) -> str | None:
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


@contextmanager
def _joined(address: str) -> Iterator[None]:
    require(
        "://" not in address,
        "From outside a cluster, use: textray submit JOB.yaml --address URL\n"
        "On one of its nodes, use --address auto or HOST:PORT.",
    )
    try:
        ray.init(address, **_logging())
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise TextrayError(
            f"Cannot join Ray at {address}: {str(error).splitlines()[0]}\n"
            "Check the address, or leave --address and RAY_ADDRESS out to run on this machine."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded() -> Iterator[None]:
    # The folder holds Unix sockets, whose paths are short, so it cannot be under TEXTRAY_HOME.
    folder = Path(tempfile.mkdtemp(prefix="textray-", dir="/tmp"))
    # Ray's head asks the cloud metadata services where it runs, even with usage statistics off,
    # unless this file is in its home. So it gets a home of its own, and workers the real one.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    own_home = {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}
    real_home = {"HOME": str(Path.home())}

    was_open, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        with environment({**_EMBEDDED, "RAY_AUTH_TOKEN": _TOKEN, **loopback_unproxied()}):
            try:
                with environment(own_home):
                    ray.init(
                        "local",
                        include_dashboard=False,
                        object_store_memory=OBJECT_STORE_BYTES,
                        runtime_env={"env_vars": real_home},
                        _temp_dir=str(folder),
                        **_logging(),
                    )
                yield
            finally:
                ray.shutdown(wait_for_processes=True)
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_open
        shutil.rmtree(folder, ignore_errors=True)


def loopback_unproxied() -> dict[str, str]:
    """Some of Ray's parts would call this machine through the user's proxy."""
    return {"no_proxy": f"127.0.0.1,localhost,{getproxies().get('no', '')}".rstrip(",")}


def _logging() -> dict[str, Any]:
    """Quiet for Python callers. The command line asks for workers' output, and files it away."""
    forward = os.environ.get("RAY_LOG_TO_DRIVER") == "1"
    return {"log_to_driver": forward, "logging_level": logging.INFO if forward else logging.ERROR}


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def handlers_kept(*signals: signal.Signals) -> Iterator[None]:
    """Ray Train and Ray Tune install signal handlers, and never remove them."""
    before = {number: signal.getsignal(number) for number in signals}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in before.items():
                signal.signal(number, handler)
