"""Starting a group of workers again when it loses one.

Ray Train can retry by itself, but it tells a pre-emption from a fault only if the node gave notice,
counts faults over the whole run, and waits without end for a node that never comes.
"""

from collections.abc import Callable

from ray.train import PreemptionError, TrainingFailedError

from textray.cluster import nodes
from textray.cluster.alone import DIED, WorkerFailed
from textray.console import say
from textray.errors import TextrayError, WriteFailure


def persevere(attempt: Callable[[], None], saved_step: Callable[[], int], retries: int) -> None:
    """A lost node costs no retry, and each new checkpoint gives them all back."""
    failures = 0
    while True:
        began_at, dead = saved_step(), nodes.dead()
        try:
            return attempt()
        except (TrainingFailedError, WorkerFailed) as error:
            nodes.ask_others(lambda: None)  # it returns once Ray knows which nodes are dead
            if (step := saved_step()) != began_at:
                failures = 0
            if nodes.dead() - dead or isinstance(error, PreemptionError):
                say(f"A node was lost. Going on from step {step:,}.", "yellow")
                continue
            failures += 1
            cause = _describe(telling := _telling(error))
            if failures > retries:
                kind = WriteFailure if isinstance(telling, WriteFailure) else TextrayError
                raise kind(f"A worker failed, with no retry left: {cause}") from error
            say(f"A worker failed: {cause}", "yellow")
            say(f"Going on from step {step:,}: retry {failures} of {retries}.", "yellow")


def _telling(error: Exception) -> BaseException:
    """When one worker fails, the others complain of it."""
    if isinstance(error, WorkerFailed):
        return error.__cause__ or error
    failures = list(getattr(error, "worker_failures", {}).values()) or [error]
    return min(failures, key=lambda e: (not isinstance(e, TextrayError), type(e) is RuntimeError))


def _describe(failure: BaseException) -> str:
    if hasattr(failure, "health_check_failure"):
        return DIED
    return " ".join(str(failure).split())[:400]
