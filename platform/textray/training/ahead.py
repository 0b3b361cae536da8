"""Work that runs ahead of its consumer, on another thread."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def ahead(work: Callable[[T], R], items: Iterable[T], depth: int) -> Generator[R, None, None]:
    """Like `map`, with up to `depth` results in the making. Closing it ends the thread."""
    if not depth:
        yield from map(work, items)
        return
    thread, coming = ThreadPoolExecutor(1), deque[Future[R]]()
    try:
        for item in items:
            coming.append(thread.submit(work, item))
            if len(coming) > depth:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        thread.shutdown(cancel_futures=True)
