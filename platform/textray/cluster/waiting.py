"""Waiting for workers: for nodes within a time limit, and for other jobs as long as they take."""

import sys
import time
from dataclasses import replace

from ray.util import placement_group, remove_placement_group

from textray.cluster import nodes
from textray.cluster.resources import Workers
from textray.console import say
from textray.errors import TextrayError
from textray.jobs import Hardware

POLL_SECONDS = 5


class NoNodes(TextrayError):
    """The nodes did not come in time."""


class Shortage:
    """Counts the time for which the nodes that are up have had no room for some workers."""

    def __init__(self, needed: Workers, minutes: float) -> None:
        self.needed, self.minutes = needed, minutes
        self.since: float | None = None

    def check(self) -> bool:
        room = self.needed.room(nodes.live().values())
        if room >= self.needed.workers:
            self.since = None
        elif self.since is None:
            self.since = time.monotonic()
            say(f"Waiting up to {self.minutes:g} min for nodes with room for {self.needed}.")
        elif time.monotonic() - self.since > 60 * self.minutes:
            raise NoNodes(
                f"After {self.minutes:g} min the cluster still has no room for {self.needed}. "
                "See `ray status`, then run the same command, or raise wait_minutes."
            )
        return self.since is not None


def for_one(budget: Workers, hardware: Hardware) -> None:
    """Return once the first worker has room. Ray Data or Tune then asks for the rest."""
    _reserve(replace(budget, workers=1), hardware.wait_minutes)


def for_all(budget: Workers, hardware: Hardware, useful: int = sys.maxsize) -> Workers:
    """The workers that can start together.

    Unless the user chose their number, it is no more than are `useful`, and fewer will do.
    """
    if hardware.workers is None:
        room = budget.workers if nodes.on_kuberay() else budget.room(nodes.at_full_size()) or 1
        budget = replace(budget, workers=min(room, useful))
    try:
        _reserve(budget, hardware.wait_minutes)
    except NoNodes:
        came = budget.room(nodes.live().values())
        if hardware.workers or not came:
            raise
        say(f"There is room for only {came} of {budget.workers} workers. Going on with those.")
        return for_all(replace(budget, workers=came), replace(hardware, workers=came))
    return budget


def _reserve(gang: Workers, minutes: float) -> None:
    """A reservation that waits is also what makes an autoscaler start nodes.

    It must be the only one. Spares would be withdrawn just as Ray places them, which loses their
    CPUs for good, and cancelling spare tasks can abort this process.
    """
    if nodes.is_embedded():
        return
    group = placement_group([gang.each] * gang.workers)
    shortage, busy = Shortage(gang, minutes), 0
    try:
        shortage.check()
        while not group.wait(POLL_SECONDS):
            busy += not shortage.check()
            if busy == 2 and shortage.since is None:
                say(f"Waiting for other jobs to leave room for {gang}.")
    finally:
        remove_placement_group(group)
