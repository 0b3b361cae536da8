"""The backend for small jobs: this machine, at most one of its GPUs, and no Ray.

Maps run in this process. Training runs in worker processes, so that the caller's seed, threads and
allocator stay as they were, and so that the job outlives a worker's death. They are started with
`subprocess`, because `multiprocessing` would run the user's script again in each of them.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from queue import Empty, SimpleQueue
from typing import Any, Self

from textray import console
from textray.cluster import resources
from textray.cluster.backend import Backend, Report, SharedPath, TrialSource, Work
from textray.cluster.failures import FileFailure, WorkerDied, sendable
from textray.cluster.resources import Machine, Workers
from textray.corpus.chunks import Chunk, PendingChunks
from textray.errors import TextrayError
from textray.jobs import Hardware
from textray.storage.paths import AnyPath

POLL_SECONDS = 0.2

# Each message comes with its sender. It is an event, an exception, or None once the work is done.
Inbox = SimpleQueue[tuple["WorkerProcess", Any]]


class Local(Backend):
    """Runs a job's work on this machine. Leaving its `with` block ends any worker process."""

    def __init__(self) -> None:
        self._inbox: Inbox = SimpleQueue()
        self._processes: list[WorkerProcess] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_processes()

    def map[T, R](self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        return map(work, items)

    def map_chunks[R](
        self, work: Callable[[Chunk], R], files: Sequence[PendingChunks]
    ) -> Iterator[R | FileFailure]:
        for pending in files:
            try:
                yield from map(work, pending)
            except TextrayError as mistake:
                yield FileFailure(mistake, pending.file)

    def map_with_model[R](
        self,
        load: Callable[[], Callable[[Chunk], R]],
        files: Sequence[PendingChunks],
        workers: Workers,
    ) -> Iterator[R | FileFailure]:
        from textray.inference import devices

        work = load()
        with devices.threads(resources.own_cores()):
            yield from self.map_chunks(work, files)

    def run_group(self, work: Work, workers: Workers, scratch: AnyPath, on_event: Report) -> None:
        assert workers.count == 1, "More workers than one need Ray."
        try:
            self._free_process(busy={}).start(work, workers)
            while (message := self._inbox.get()[1]) is not None:
                if isinstance(message, Exception):
                    raise message
                on_event(message)
        finally:
            self._end_processes()

    def run_trials[T](
        self, trials: TrialSource[T], workers: Workers, concurrent: int, scratch: AnyPath
    ) -> None:
        busy: dict[WorkerProcess, T] = {}

        def go_on(process: WorkerProcess, trial: T) -> None:
            if work := trials.next_segment(trial):
                busy[process] = trial
                process.start(work, workers)

        try:
            while True:
                while len(busy) < concurrent and (trial := trials.next_trial()) is not None:
                    go_on(self._free_process(busy), trial)
                if not busy:
                    return
                trials.show_progress()
                try:
                    process, message = self._inbox.get(timeout=POLL_SECONDS)
                except Empty:
                    continue
                if isinstance(message, Exception) and process in self._processes:
                    # A failure may have broken the process for good, as a CUDA error does.
                    self._processes.remove(process)
                    process.end()
                if process not in busy:
                    continue
                if message is None:
                    go_on(process, busy.pop(process))
                elif isinstance(message, Exception):
                    trials.on_error(busy.pop(process), message)
                else:
                    trials.on_event(busy[process], message)
        finally:
            self._end_processes()

    def machines(self, hardware: Hardware) -> list[Machine]:
        gpus = 0 if hardware.device == "cpu" else min(resources.usable_gpus(), 1)
        return [{"CPU": resources.own_cores(), "GPU": gpus}]

    def may_have_gpus(self) -> bool:
        return True

    def is_own_machine(self) -> bool:
        return True

    def wait_for(self, workers: Workers, up_to: int | None = None) -> Workers:
        return workers

    def check_shared(self, needed: Sequence[SharedPath], workers: Workers | None = None) -> None:
        """Do nothing, as there is no other node."""

    def _free_process(self, busy: dict["WorkerProcess", Any]) -> "WorkerProcess":
        """Return one that has no work. It is used again, as a new one takes seconds to start."""
        for process in self._processes:
            if process not in busy:
                return process
        self._processes.append(WorkerProcess(self._inbox))
        return self._processes[-1]

    def _end_processes(self) -> None:
        while self._processes:
            self._processes.pop().end()
        self._inbox = SimpleQueue()  # the old one has the news of their deaths


class WorkerProcess:
    """A process that runs one piece of work at a time, and ends when the driver does."""

    def __init__(self, inbox: Inbox) -> None:
        self._connection, theirs = Pipe()
        code = f"from {__name__} import serve; serve({theirs.fileno()})"
        import_path = os.pathsep.join(map(os.path.abspath, sys.path))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": import_path},
            )
        self._listener = threading.Thread(target=self._listen, args=[inbox], daemon=True)
        self._listener.start()

    def start(self, work: Work, workers: Workers) -> None:
        """Hand it some work. If it has died, that is in the inbox already or soon."""
        with suppress(ConnectionError):
            self._connection.send((work, workers))

    def end(self) -> None:
        """Kill it, whatever it is doing."""
        self._process.kill()
        self._process.wait()
        self._listener.join(timeout=1)  # a child of its own, such as a compiler, may hold the pipe
        self._connection.close()

    def _listen(self, inbox: Inbox) -> None:
        try:
            while True:
                inbox.put((self, self._connection.recv()))
        except (EOFError, OSError):
            inbox.put((self, WorkerDied()))


def run_in_this_process(work: Work, workers: Workers, report: Report) -> None:
    """Run work as the only worker, in a process that does nothing else."""
    import torch

    from textray.inference import devices

    devices.dedicate_process(workers.threads)
    work(devices.choose(workers.device), report)
    if workers.device == "gpu":  # other trials may share the card
        gc.collect()  # a step and its graphs refer to each other
        torch.cuda.empty_cache()


def serve(descriptor: int) -> None:
    """Be a `WorkerProcess`: run each piece of work that comes over the connection."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver gets it too, and ends this process
    console.stderr.quiet = True  # the terminal is the driver's
    driver = Connection(descriptor)
    received: SimpleQueue[bytes] = SimpleQueue()

    def receive_until_the_driver_is_gone() -> None:
        with suppress(EOFError, OSError):
            while True:
                received.put(driver.recv_bytes())
        os._exit(1)

    threading.Thread(target=receive_until_the_driver_is_gone, daemon=True).start()
    while True:
        try:
            work, workers = pickle.loads(received.get())
            run_in_this_process(work, workers, driver.send)
        except Exception as error:
            driver.send(sendable(error))
        else:
            driver.send(None)
