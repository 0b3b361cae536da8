"""Choosing how to run a network on a GPU, by trying each way on the card itself.

Users have cards, drivers and compilers that textray has never met. So a faster way is taken only
once it has been built there, has agreed with the plain network, and has been timed.
"""

import logging
import math
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch

W = TypeVar("W")

# The ways, each of which adds to the one before.
PLAIN, PACKED, CAPTURED, COMPILED = "plain", "packed", "captured", "compiled"
TIMINGS = 3
TIE = 1.1  # a way that takes up to so many times as long is passed over without a word


class Selection(Generic[W]):
    """The fastest way so far that is right. Workers that `gather` their verdicts choose alike."""

    def __init__(
        self,
        noun: str,
        plain: W,
        agrees: Callable[[W], bool],
        seconds: Callable[[W], float],
        gather: Callable[[Any], list[Any]] = lambda mine: [mine],
    ) -> None:
        self.noun, self._agrees, self._seconds, self._gather = noun, agrees, seconds, gather
        self.name, self.way, self.seconds = PLAIN, plain, max(gather(seconds(plain)))
        self._setbacks: list[str] = []  # of the ways that should have beaten this one

    def consider(self, name: str, build: Callable[[], W]) -> None:
        way, seconds, problem = self._examine(name, build)
        verdicts = self._gather((seconds, problem))
        seconds = max(seconds for seconds, _ in verdicts)
        if problems := [problem for _, problem in verdicts if problem]:
            self._setbacks.append(f"the {name} {self.noun} {problems[0]}")
        elif seconds > TIE * self.seconds:
            self._setbacks.append(f"the {name} {self.noun} is slower")
        elif seconds < self.seconds:
            assert way is not None
            self.name, self.way, self.seconds, self._setbacks = name, way, seconds, []

    @property
    def note(self) -> str | None:
        """One line for the user, if a way that should have been better was not taken."""
        if not self._setbacks:
            return None
        return f"On this GPU {', and '.join(self._setbacks)}. Taking the {self.name} {self.noun}."

    def _examine(self, name: str, build: Callable[[], W]) -> tuple[W | None, float, str | None]:
        """None of this may wait for another worker, since that one may have failed here."""
        try:
            way = build()
            if not self._agrees(way):
                return None, math.inf, "disagrees with the plain network"
            return way, self._seconds(way), None
        except Exception as error:
            logging.getLogger(__name__).exception("The %s %s failed.", name, self.noun)
            return None, math.inf, f"failed ({type(error).__name__}; the log has the details)"


def least_seconds(work: Callable[[], object], device: torch.device) -> float:
    """The best of a few timings, each until the device is done."""
    timings = []
    for _ in range(1 + TIMINGS):
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        timings.append(time.perf_counter() - began)
    return min(timings[1:])  # the first also waited for earlier work
