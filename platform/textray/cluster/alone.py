"""One training worker without Ray.

It has a process of its own, so that the caller's seed, threads and allocator stay as they were,
and so that the job outlives the worker's death.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any, TypeVar

import torch

from textray.errors import TextrayError
from textray.inference import devices
from textray.jobs import Device

E = TypeVar("E")

DIED = "its process died. If that keeps happening, it may be short of memory."


class WorkerFailed(Exception):
    """Its cause says why."""


def run(
    work: Callable[[torch.device, Callable[[E], None]], None],
    device: Device,
    threads: int,
    on_event: Callable[[E], None],
) -> None:
    reading, writing = os.pipe()
    command = [sys.executable, "-P", "-m", __name__, str(writing)]
    paths = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with (
        os.fdopen(reading, "rb") as events,
        subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[writing], env=paths) as worker,
    ):
        os.close(writing)
        assert worker.stdin
        try:
            with suppress(BrokenPipeError):
                pickle.dump((work, device, threads), worker.stdin)
                worker.stdin.flush()
            for event in _unpickled(events):
                if event is None:
                    return
                if isinstance(event, Exception):
                    raise WorkerFailed from event
                on_event(event)
            raise WorkerFailed from TextrayError(DIED)
        finally:
            worker.kill()
            with suppress(BrokenPipeError):
                worker.stdin.close()


def _unpickled(stream: IO[bytes]) -> Iterator[Any]:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(stream)


def _serve(events: IO[bytes]) -> None:
    def report(event: object) -> None:
        pickle.dump(event, events)
        events.flush()

    def die_with_the_job() -> None:
        os.read(0, 1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the job gets it too, and ends this process
    try:
        work, device, threads = pickle.load(sys.stdin.buffer)
        threading.Thread(target=die_with_the_job, daemon=True).start()
        devices.dedicate_process(threads)
        work(devices.choose(device), report)
        report(None)
    except Exception as error:
        traceback.print_exc()
        report(error if isinstance(error, TextrayError) else RuntimeError(str(error)))


if __name__ == "__main__":
    _serve(os.fdopen(int(sys.argv[1]), "wb"))
