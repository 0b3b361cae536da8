"""A search's time budget."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Clock:
    began: float  # as `time.time` counts, and earlier by what the search spent before it resumed
    budget: float | None

    @property
    def deadline(self) -> float | None:
        return self.budget and self.began + self.budget

    def spent(self) -> float:
        return time.time() - self.began

    def is_up(self) -> bool:
        return self.deadline is not None and time.time() > self.deadline
