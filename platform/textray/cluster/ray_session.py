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
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from urllib.request import getproxies

import ray

from textray.cluster import ray_private, resources
from textray.errors import TextrayError, require

OBJECT_STORE_BYTES = 2**30  # only chunks and one model pass through it
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"

EMBEDDED_VARIABLES = {
    **ray_private.EMBEDDED_VARIABLES,
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Ray reads its token once in a process's life
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
}


def connected(address: str | None = None) -> AbstractContextManager[None]:
    """Join the cluster at `address`, or start a Ray on this machine, unless there is one."""
    if ray.is_initialized():
        return nullcontext()
    return _joined(address) if address else _embedded()


def loopback_unproxied() -> dict[str, str]:
    """Return the variable that keeps Ray from calling this machine through the user's proxy."""
    return {"no_proxy": f"127.0.0.1,localhost,{getproxies().get('no', '')}".rstrip(",")}


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and put the old values back afterwards."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def signal_handlers_kept(*signals: signal.Signals) -> Iterator[None]:
    """Put these handlers back afterwards. Ray Train and Ray Tune replace them for good."""
    before = {number: signal.getsignal(number) for number in signals}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in before.items():
                signal.signal(number, handler)


@contextmanager
def _joined(address: str) -> Iterator[None]:
    require(
        "://" not in address,
        "From outside a cluster, use: textray submit JOB.yaml --address URL\n"
        "On one of its nodes, use --address auto or HOST:PORT.",
    )
    try:
        ray.init(address, **_logging_options())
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
    try:
        with ray_private.kept_to_loopback(), environment(EMBEDDED_VARIABLES | loopback_unproxied()):
            try:
                _start_head(folder)
                yield
            finally:
                ray.shutdown(wait_for_processes=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _start_head(folder: Path) -> None:
    """The head gets a home of its own, with the file that keeps it from calling cloud services."""
    (folder / ray_private.AUTOSCALER_FILE).write_text("{}")
    workers_home = {"HOME": str(Path.home())}
    with environment({"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}):
        ray.init(
            "local",
            num_cpus=resources.own_cores(),
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            runtime_env={"env_vars": workers_home},
            **ray_private.temp_folder_option(folder),
            **_logging_options(),
        )


def _logging_options() -> dict[str, Any]:
    """Be quiet for Python callers. The command line asks for workers' output, and files it away."""
    forward = os.environ.get("RAY_LOG_TO_DRIVER") == "1"
    return {"log_to_driver": forward, "logging_level": logging.INFO if forward else logging.ERROR}
