"""The clock that every time limit is measured by."""

import math
from time import monotonic


class Clock:
    """Counts seconds toward a limit, if there is one. It is stopped while a job waits for nodes.

    Workers are given a number of seconds and never a time of day, and start a clock of their own.
    So a worker that starts late loses no time, and no two machines' clocks need to agree.
    """

    def __init__(self, limit: float | None = None) -> None:
        self.limit = limit
        self._counted = 0.0
        self._running_since: float | None = monotonic()

    def spent(self) -> float:
        """Return the seconds that count so far."""
        if self._running_since is None:
            return self._counted
        return self._counted + monotonic() - self._running_since

    def left(self) -> float:
        """Return the seconds until the limit: never below 0, and infinite without one."""
        if self.limit is None:
            return math.inf
        return max(self.limit - self.spent(), 0)

    def add(self, seconds: float) -> None:
        """Count time that was spent elsewhere, such as before a resume."""
        self._counted += seconds

    def set(self, seconds: float) -> None:
        """Forget what has been counted, and go on from so many seconds."""
        self.add(seconds - self.spent())

    def stop(self) -> None:
        """Stop counting until `start` is called."""
        self._counted = self.spent()
        self._running_since = None

    def start(self) -> None:
        """Count again, if it was stopped."""
        if self._running_since is None:
            self._running_since = monotonic()
