"""Mapping over items and chunks with Ray Data.

A block holds one pickled item. So Ray neither splits nor merges chunks, and a result can be named
after its chunk.

Files are read and prepared on the driver's node. Other nodes only run networks, so losing one loses
no more than the chunks in its hands, and no GPU is rented to parse text.
"""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import pyarrow as pa
import ray.data
from ray.data import ActorPoolStrategy, Dataset, ExecutionResources, TaskPoolStrategy

from textray.cluster import ray_nodes, ray_private, resources
from textray.cluster.failures import FileFailure, sendable
from textray.cluster.resources import Workers
from textray.corpus.chunks import Chunk, PendingChunks
from textray.errors import TextrayError

READ_AHEAD_BYTES = 64 * 2**20  # for each actor; a reader is far quicker than a network


def map_items[T, R](work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Yield the result of `work` for each item, in the items' order."""

    def with_number(numbered: tuple[int, T]) -> tuple[int, R]:
        return numbered[0], work(numbered[1])

    early: dict[int, R] = {}
    due = 0
    for number, result in _results(_map_on_driver_node(_dataset([*enumerate(items)]), with_number)):
        early[number] = result
        while due in early:
            yield early.pop(due)
            due += 1


def map_chunks[R](
    work: Callable[[Chunk], R], files: Sequence[PendingChunks]
) -> Iterator[R | FileFailure]:
    """Yield the result of `work` for each chunk, in any order."""
    return _results(_map_on_driver_node(_chunks(files, readers=_driver_cores()), work))


def map_chunks_in_actors[R](
    load: Callable[[], Callable[[Chunk], R]],
    files: Sequence[PendingChunks],
    workers: Workers,
    while_idle: Callable[[], object],
) -> Iterator[R | FileFailure]:
    """As `map_chunks`, in actors on any node, each of which calls `load` once for its work."""
    gpus_each = workers.each.get("GPU", 0)
    dataset = _map(
        _chunks(files, readers=min(workers.count, _driver_cores())),
        _ModelActor,
        fn_constructor_args=[ray.put(load), workers.threads],
        compute=ActorPoolStrategy(size=workers.count, max_tasks_in_flight_per_actor=2),
        num_cpus=workers.threads,
        num_gpus=gpus_each,
    )
    dataset.context.execution_options.resource_limits = ExecutionResources.for_limits(
        cpu=workers.count * workers.threads,
        gpu=workers.count * gpus_each,
        object_store_memory=workers.count * READ_AHEAD_BYTES,
    )
    return _results(dataset, while_idle)


class _ModelActor:
    def __init__(self, load: ray.ObjectRef[Any], threads: int) -> None:
        from textray.inference import devices

        devices.dedicate_process(threads)
        self.load_error = None
        try:
            self.work = ray.get(load)()
        except Exception as error:  # if it were raised here, Ray would report a dead actor
            self.load_error = sendable(error)

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        if self.load_error:
            yield _block(self.load_error)
        else:
            yield from _apply(self.work, block)


def _apply(work: Callable[[Any], Any], block: pa.Table) -> Iterator[pa.Table]:
    """Errors travel as results, since Ray would wrap them in its own."""
    for item in _items(block):
        if isinstance(item, FileFailure | Exception):
            yield _block(item)
            continue
        try:
            result = work(item)
        except Exception as error:
            result = _as_result(error, item.file if isinstance(item, Chunk) else None)
        yield _block(result)


def _read(block: pa.Table) -> Iterator[pa.Table]:
    for pending in _items(block):
        try:
            yield from map(_block, pending)
        except Exception as error:
            yield _block(_as_result(error, pending.file))


def _as_result(error: Exception, file: int | None) -> FileFailure | Exception:
    if isinstance(error, TextrayError) and file is not None:
        return FileFailure(error, file)
    return sendable(error)


def _chunks(files: Sequence[PendingChunks], readers: int) -> Dataset:
    # Readers reserve no CPU, so they can never be starved by the workers that wait for them.
    return _map(
        _dataset(files),
        _read,
        num_cpus=0,
        compute=TaskPoolStrategy(size=min(readers, len(files))),
        **ray_nodes.pinned_to(ray_nodes.own()),
    )


def _map_on_driver_node(dataset: Dataset, work: Callable[[Any], Any]) -> Dataset:
    def apply(block: pa.Table) -> Iterator[pa.Table]:
        yield from _apply(work, block)

    # A head that offers Ray no CPU, to keep workers off it, still has its cores for this.
    offers_cpus = "CPU" in ray_nodes.live()[ray_nodes.own()]
    dataset = _map(
        dataset,
        apply,
        num_cpus=1 if offers_cpus else 0,
        compute=TaskPoolStrategy(size=_driver_cores()),
        **ray_nodes.pinned_to(ray_nodes.own()),
    )
    # Without a limit, Ray Data would ask an autoscaler for nodes that this work cannot use.
    limits = ExecutionResources.for_limits(cpu=_driver_cores(), gpu=0)
    dataset.context.execution_options.resource_limits = limits
    return dataset


def _driver_cores() -> int:
    return int(ray_nodes.live()[ray_nodes.own()].get("CPU") or resources.own_cores())


def _dataset(items: Sequence[Any]) -> Dataset:
    # Ray counts a file as one input, though its reader yields many blocks.
    warnings.filterwarnings("ignore", "The (minimum|maximum) number of concurrent")
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    dataset = ray.data.from_arrow([_block(item) for item in items])
    dataset.context.target_max_block_size = 1
    dataset.context.enable_progress_bars = False
    return dataset


def _map(dataset: Dataset, function: Any, **options: Any) -> Dataset:
    return dataset.map_batches(function, batch_size=None, batch_format="pyarrow", **options)


def _results(dataset: Dataset, while_idle: Callable[[], object] = lambda: None) -> Iterator[Any]:
    """Ray Data waits without end for a node, so it is waited on from another thread."""
    batches, stop = ray_private.stream_blocks(dataset)
    with ThreadPoolExecutor(1) as waiter:
        try:
            while True:
                coming = waiter.submit(next, batches, None)
                while not wait([coming], ray_nodes.POLL_SECONDS).done:
                    while_idle()
                references = coming.result()
                if references is None:
                    return
                for block in ray.get(references):
                    for item in _items(block):
                        if isinstance(item, Exception):
                            raise item
                        yield item
        finally:
            stop()


def _block(item: Any) -> pa.Table:
    return pa.table({"item": pa.array([pickle.dumps(item)], pa.large_binary())})


def _items(block: pa.Table) -> Iterator[Any]:
    if len(block):  # an empty one may have no columns
        for item in block["item"]:
            yield pickle.loads(item.as_buffer())
