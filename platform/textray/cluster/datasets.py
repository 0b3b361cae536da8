"""Ray Data pipelines over chunks and shards. Without Ray, each is a loop in this process.

A block holds one pickled item. So Ray neither splits nor merges chunks, and a result can be named
after its chunk. Results stream back in no fixed order.

Files are read and prepared on the driver's node. Other nodes only run networks, so losing one loses
no more than the chunks in its hands, and no GPU is rented to parse text.
"""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa
import ray.data
from ray.data import ActorPoolStrategy, Dataset, ExecutionResources, TaskPoolStrategy

from textray.cluster import nodes
from textray.cluster.resources import Workers
from textray.cluster.waiting import POLL_SECONDS
from textray.corpus.chunks import Chunk, PendingChunks
from textray.errors import TextrayError

T = TypeVar("T")
R = TypeVar("R")

READ_AHEAD_BYTES = 64 * 2**20  # for each actor; a reader is far quicker than a network


@dataclass(frozen=True)
class Failure:
    """A user's mistake travels as data, so that it arrives unwrapped and stops no other file."""

    error: TextrayError
    file: int = 0


def map_items(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    if not nodes.can_spread():
        return map(work, items)
    return without_failures(_results(_map_here(_dataset(items), work)))


def map_in_order(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    early, due = {}, 0
    for number, result in map_items(lambda item: (item[0], work(item[1])), [*enumerate(items)]):
        early[number] = result
        while due in early:
            yield early.pop(due)
            due += 1


def map_chunks(work: Callable[[Chunk], R], files: Sequence[PendingChunks]) -> Iterator[R]:
    if not nodes.has_ray():
        return without_failures(map_chunks_in_turn(work, files))
    return without_failures(_results(_map_here(_chunks(files, nodes.own_cores()), work)))


def map_chunks_in_turn(
    work: Callable[[Chunk], R], files: Sequence[PendingChunks]
) -> Iterator[R | Failure]:
    for remainder in files:
        try:
            yield from map(work, remainder)
        except TextrayError as mistake:
            yield Failure(mistake, remainder.file)


def map_chunks_in_actors(
    start: Callable[[], Callable[[Chunk], R]],
    files: Sequence[PendingChunks],
    budget: Workers,
    while_idle: Callable[[], object],
) -> Iterator[R | Failure]:
    """Each actor calls `start` once, and the function that it returns on every chunk."""
    dataset = _map(
        _chunks(files, readers=min(budget.workers, nodes.own_cores())),
        _Actor,
        fn_constructor_args=[ray.put(start)],
        compute=ActorPoolStrategy(size=budget.workers, max_tasks_in_flight_per_actor=2),
        num_cpus=budget.threads,
        num_gpus=budget.each.get("GPU", 0),
    )
    dataset.context.execution_options.resource_limits = ExecutionResources.for_limits(
        cpu=budget.workers * budget.threads,
        gpu=budget.workers * budget.each.get("GPU", 0),
        object_store_memory=budget.workers * READ_AHEAD_BYTES,
    )
    return _results(dataset, while_idle)


def without_failures(results: Iterator[R | Failure]) -> Iterator[R]:
    for result in results:
        if isinstance(result, Failure):
            raise result.error
        yield result


def _chunks(files: Sequence[PendingChunks], readers: int) -> Dataset:
    # Readers reserve no CPU, so they can never be starved by the workers that wait for them.
    pool = TaskPoolStrategy(size=min(readers, len(files)))
    return _map(_dataset(files), _read, num_cpus=0, compute=pool, **nodes.pinned(nodes.own()))


def _read(block: pa.Table) -> Iterator[pa.Table]:
    for remainder in _items(block):
        try:
            yield from map(_block, remainder)
        except TextrayError as mistake:
            yield _block(Failure(mistake, remainder.file))


class _Work:
    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work

    def run(self, block: pa.Table) -> Iterator[pa.Table]:
        for item in _items(block):
            try:
                yield _block(item if isinstance(item, Failure) else self.work(item))
            except TextrayError as mistake:
                yield _block(Failure(mistake, item.file if isinstance(item, Chunk) else 0))


class _Actor(_Work):
    def __init__(self, start: ray.ObjectRef[Any]) -> None:
        super().__init__(ray.get(start)())

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        yield from self.run(block)


def _map_here(dataset: Dataset, work: Callable[[Any], Any]) -> Dataset:
    """A head that offers Ray no CPU, to keep workers off it, still has its cores for this."""
    cpus = int("CPU" in nodes.live()[nodes.own()])
    pool, here = TaskPoolStrategy(size=nodes.own_cores()), nodes.pinned(nodes.own())
    dataset = _map(dataset, _Work(work).run, num_cpus=cpus, compute=pool, **here)
    # Or Ray Data would ask an autoscaler for nodes that this work cannot use.
    limits = ExecutionResources.for_limits(cpu=nodes.own_cores(), gpu=0)
    dataset.context.execution_options.resource_limits = limits
    return dataset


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
    executor = dataset._create_executor()  # the public iterators cannot be stopped from outside
    bundles: Iterator[Any] = iter(dataset._build_bundle_iterator(executor))
    with ThreadPoolExecutor(1) as waiter:
        try:
            while True:
                coming = waiter.submit(next, bundles, None)
                while not wait([coming], POLL_SECONDS).done:
                    while_idle()
                if (bundle := coming.result()) is None:
                    return
                for block in ray.get(list(bundle.block_refs)):
                    yield from _items(block)
        finally:
            executor.shutdown(force=True)


def _block(item: Any) -> pa.Table:
    return pa.table({"item": pa.array([pickle.dumps(item)], pa.large_binary())})


def _items(block: pa.Table) -> Iterator[Any]:
    return (pickle.loads(item.as_buffer()) for item in block["item"]) if len(block) else iter(())
