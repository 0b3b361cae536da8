"""How a worker's failure reaches the driver, and which failures are worth another try."""

import pickle
import traceback
from collections.abc import Iterator
from dataclasses import dataclass

from textray.errors import TextrayError, WriteFailure

BUCKET_CLIENTS = ("aiobotocore", "aiohttp", "botocore", "gcsfs")  # few of their errors are OSErrors
LONGEST_DESCRIPTION = 400


class WorkerDied(TextrayError):
    """A worker's process ended without a result."""

    def __init__(
        self, message: str = "Its process died, and may have been short of memory."
    ) -> None:
        super().__init__(message)


class NodeLost(WorkerDied):
    """A worker went with its machine, which says nothing about the work."""

    def __init__(self, message: str = "A node was lost.") -> None:
        super().__init__(message)


class NoNodes(TextrayError):
    """The nodes that a job waited for did not come in time."""


@dataclass(frozen=True)
class FileFailure:
    """A user's mistake in one input file. It is a result, so that it stops no other file."""

    error: TextrayError
    file: int


def raise_failures[R](results: Iterator[R | FileFailure]) -> Iterator[R]:
    """Yield the results, and raise the first failure among them."""
    for result in results:
        if isinstance(result, FileFailure):
            raise result.error
        yield result


def sendable(error: Exception) -> Exception:
    """Return the error ready to be pickled, with its traceback, which pickling drops, as a note."""
    trace = "".join(traceback.format_exception(error))
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(describe(error))
    error.add_note(f"\nIt was raised in a worker:\n{trace}")
    return error


def describe(error: Exception) -> str:
    """Describe an error in one line. Only textray's own are understood without their type."""
    message = " ".join(str(error).split())[:LONGEST_DESCRIPTION]
    if isinstance(error, TextrayError):
        return message
    return f"{type(error).__name__}: {message}".removesuffix(": ")


def is_lost_peer(error: Exception) -> bool:
    """Return whether the error only says that another worker of the group stopped answering."""
    from torch.distributed import DistError

    return isinstance(error, DistError) or (type(error) is RuntimeError and "gloo" in str(error))


def is_transient(error: Exception) -> bool:
    """Return whether the machine or the storage failed, and not the user or the code."""
    import torch

    machine_faults = MemoryError, torch.OutOfMemoryError, torch.AcceleratorError, WorkerDied
    return (
        isinstance(error, (*machine_faults, OSError, WriteFailure))
        or type(error).__module__.partition(".")[0] in BUCKET_CLIENTS
        or is_lost_peer(error)
    )


def is_bug(error: Exception) -> bool:
    """Return whether the error is a fault in the code, which must be shown with its traceback."""
    return not isinstance(error, TextrayError) and not is_transient(error)


class Retries:
    """Counts the failures of one training since it last made progress."""

    def __init__(self, allowed: int) -> None:
        self.allowed = allowed
        self.used = 0

    def try_again(self, error: Exception) -> bool:
        """Return whether to try again after this error. A lost node costs no retry."""
        if isinstance(error, NodeLost):
            return True
        if not is_transient(error) or self.used >= self.allowed:
            return False
        self.used += 1
        return True

    def reset(self) -> None:
        """Allow all the retries again, since the training has saved new progress."""
        self.used = 0
