"""Ray Data pipelines over chunks and shards.

A block holds one pickled item. So Ray neither splits nor merges chunks, and a result can be named
after its chunk. Results stream back in no fixed order.
"""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa
import ray.data
from ray.data import ActorPoolStrategy, Dataset, TaskPoolStrategy

from textray.cluster.resources import Budget
from textray.corpus import chunks
from textray.corpus.chunks import Chunk
from textray.corpus.sources import Source
from textray.errors import OnFailure, TextrayError, fail

T = TypeVar("T")
R = TypeVar("R")


def map_items(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    return _results(_map(_dataset(items), _Work(work).run))


def map_chunks(work: Callable[[Chunk], R], sources: Sequence[Source]) -> Iterator[R]:
    readers = int(ray.cluster_resources()["CPU"])
    return _results(_map(_chunks(sources, readers), _Work(work).run))


def map_chunks_in_actors(
    start: Callable[[], Callable[[Chunk], R]],
    sources: Sequence[Source],
    budget: Budget,
    on_failure: OnFailure = fail,
) -> Iterator[R]:
    """Each actor calls `start` once, and the function that it returns on every chunk."""
    dataset = _map(
        _chunks(sources, readers=budget.workers),
        _Actor,
        fn_constructor_args=[ray.put(start)],
        compute=ActorPoolStrategy(size=budget.workers, max_tasks_in_flight_per_actor=2),
        num_cpus=budget.threads,
        num_gpus=int(budget.device == "gpu"),
    )
    return _results(dataset, on_failure)


def _chunks(sources: Sequence[Source], readers: int) -> Dataset:
    # Readers reserve no CPU, so they can never be starved by the workers that wait for them.
    numbered = _dataset(list(enumerate(sources)))
    pool = TaskPoolStrategy(size=min(readers, len(sources)))
    return _map(numbered, _read, num_cpus=0, compute=pool)


def _read(block: pa.Table) -> Iterator[pa.Table]:
    for number, source in _items(block):
        try:
            yield from map(_block, chunks.read(source, number))
        except TextrayError as mistake:  # travels as data, to reach the user unwrapped
            yield _block(mistake)


class _Work:
    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work

    def run(self, block: pa.Table) -> Iterator[pa.Table]:
        for item in _items(block):
            try:
                yield _block(item if isinstance(item, TextrayError) else self.work(item))
            except TextrayError as mistake:
                yield _block(mistake)


class _Actor(_Work):
    def __init__(self, start: ray.ObjectRef[Any]) -> None:
        super().__init__(ray.get(start)())

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        yield from self.run(block)


def _dataset(items: Sequence[Any]) -> Dataset:
    # Ray counts a file as one input, though its reader yields many blocks.
    warnings.filterwarnings("ignore", "The minimum number of concurrent actors")
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    dataset = ray.data.from_arrow([_block(item) for item in items])
    dataset.context.target_max_block_size = 1
    dataset.context.enable_progress_bars = False
    return dataset


def _map(dataset: Dataset, function: Any, **options: Any) -> Dataset:
    return dataset.map_batches(function, batch_size=None, batch_format="pyarrow", **options)


def _results(dataset: Dataset, on_failure: OnFailure = fail) -> Iterator[Any]:
    for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for item in _items(block):
            if isinstance(item, TextrayError):
                on_failure(item)
            else:
                yield item


def _block(item: Any) -> pa.Table:
    return pa.table({"item": pa.array([pickle.dumps(item)], pa.large_binary())})


def _items(block: pa.Table) -> Iterator[Any]:
    return (pickle.loads(item.as_buffer()) for item in block["item"])
