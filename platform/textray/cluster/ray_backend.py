"""The backend for large jobs and clusters: Ray Data maps, Ray Train trains, and Ray Tune searches.

Ray Train and Ray Tune are imported when they are first used, since each takes seconds.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from textray.clock import Clock
from textray.cluster import ray_data, ray_nodes, ray_private, resources
from textray.cluster.backend import Backend, Report, SharedPath, TrialSource, Work
from textray.cluster.failures import FileFailure, NoNodes
from textray.cluster.ray_nodes import NodeWait
from textray.cluster.resources import Machine, Workers
from textray.console import say
from textray.corpus.chunks import Chunk, PendingChunks
from textray.errors import TextrayError
from textray.jobs import Hardware
from textray.storage import paths
from textray.storage.paths import AnyPath

MOST_PATHS_NAMED = 3  # in one error message


class Ray(Backend):
    """Runs a job's work on Ray. `ray_session.connected` must have made the connection."""

    def __init__(self, wait_minutes: float, clock: Clock) -> None:
        self.wait_minutes = wait_minutes
        self.clock = clock

    def map[T, R](self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        return ray_data.map_items(work, items)

    def map_chunks[R](
        self, work: Callable[[Chunk], R], files: Sequence[PendingChunks]
    ) -> Iterator[R | FileFailure]:
        return ray_data.map_chunks(work, files)

    def map_with_model[R](
        self,
        load: Callable[[], Callable[[Chunk], R]],
        files: Sequence[PendingChunks],
        workers: Workers,
    ) -> Iterator[R | FileFailure]:
        first = self.wait_for(replace(workers, count=1))  # Ray Data asks for the others
        node_wait = NodeWait(first, self.wait_minutes)
        return ray_data.map_chunks_in_actors(load, files, workers, while_idle=node_wait.check)

    def run_group(self, work: Work, workers: Workers, scratch: AnyPath, on_event: Report) -> None:
        from textray.cluster import ray_train

        while not ray_train.try_group(work, workers, scratch, on_event):
            self.wait_for(workers)

    def run_trials[T](
        self, trials: TrialSource[T], workers: Workers, concurrent: int, scratch: AnyPath
    ) -> None:
        from textray.cluster import ray_tune

        ray_tune.run_trials(trials, workers, concurrent, scratch, self.wait_minutes, self.clock)

    def machines(self, hardware: Hardware) -> list[Machine]:
        machines = ray_nodes.at_full_size()
        if self.is_own_machine() and "GPU" in machines[0] and hardware.device != "cpu":
            # Ray also counts cards that this PyTorch cannot use.
            return [{**machines[0], "GPU": min(machines[0]["GPU"], resources.usable_gpus())}]
        if self._on_kuberay():
            return machines + resources.machines_assumed_addable(hardware, machines)
        return machines

    def may_have_gpus(self) -> bool:
        return self._on_kuberay() or any("GPU" in machine for machine in ray_nodes.at_full_size())

    def is_own_machine(self) -> bool:
        return ray_nodes.is_embedded()

    def wait_for(self, workers: Workers, up_to: int | None = None) -> Workers:
        if up_to:
            room = workers.count
            if not self._on_kuberay():  # nodes may have been added or lost since the job began
                room = workers.room_on(ray_nodes.at_full_size())
            workers = replace(workers, count=max(min(room, up_to), 1))
        self.clock.stop()
        try:
            ray_nodes.wait_for_room(workers, self.wait_minutes)
        except NoNodes:
            came = workers.room_on(ray_nodes.live().values())
            if not (up_to and came):
                raise
            say(f"There is room for only {came} of {workers.count} workers. Going on with those.")
            return self.wait_for(replace(workers, count=came))
        finally:
            self.clock.start()
        return workers

    def check_shared(self, needed: Sequence[SharedPath], workers: Workers | None = None) -> None:
        is_on_a_disk = any(isinstance(each.path, Path) for each in needed)
        if workers and is_on_a_disk and len(ray_nodes.live()) == 1:
            self.wait_for(replace(workers, count=1))
        if not needed or len(ray_nodes.live()) == 1:
            return

        for node, obstacles in _ask_nodes_to_look(needed).items():
            address = ray_nodes.address(node)
            problems = [
                f"The node at {address} cannot see {each.what} ({obstacle}). {each.fix}"
                for each, obstacle in zip(needed, obstacles, strict=True)
                if obstacle
            ]
            if problems:
                raise TextrayError("\n".join(problems[:MOST_PATHS_NAMED]))

    def _on_kuberay(self) -> bool:
        """Return whether KubeRay runs the cluster. It adds nodes, but does not say which."""
        return ray_private.on_kuberay() and not self.is_own_machine()


def _ask_nodes_to_look(needed: Sequence[SharedPath]) -> dict[str, list[str | None]]:
    """Return, for each other node and each path, why the node cannot see it.

    A folder is known by a file that is put there, since each node may have a folder of that name.
    """
    with ExitStack() as cleanup:
        files = []
        for each in needed:
            file = each.path
            if not file.is_file():
                file = file / paths.draft_name()
                paths.write_file(file, b"")
                cleanup.callback(paths.remove, file)
            files.append((file, file.stat().st_size))
        return ray_nodes.ask_others(lambda: [_why_unseen(file, size) for file, size in files])


def _why_unseen(file: AnyPath, size: int) -> str | None:
    try:
        return None if file.stat().st_size == size else "it has another file there"
    except FileNotFoundError:
        return "it is not there"
    except Exception as error:  # a bucket's client without credentials, say
        return str(error)
