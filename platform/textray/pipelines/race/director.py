"""The driver's side of a race: it starts the entries there is time for, and keeps the record."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from textray.cluster import legs
from textray.cluster.trials import Leg
from textray.console import duration, say
from textray.pipelines.race import heat
from textray.pipelines.race.heat import Heat
from textray.pipelines.race.record import RaceRecord
from textray.pipelines.train import watcher
from textray.pipelines.train.unfinished import Slot
from textray.search.clock import Clock
from textray.search.lineup import Entry, Facts
from textray.tracking import runs
from textray.tracking.runs import Run
from textray.training.loop import Event

LEAST_SHARE = 0.25  # of its training that an entry must have time for
LEAST_SECONDS = 20  # that an entry gets once it starts
SET_UP_SECONDS = 20  # a network's vocabulary and vectors, and a process to start


@dataclass
class Director:
    entries: list[Entry]
    facts: Facts
    template: Heat  # its job is the one that was asked for
    labels: np.ndarray  # of the held-out rows
    slot: Slot[RaceRecord]
    clock: Clock
    progress: Callable[[int, str], None]

    def __post_init__(self) -> None:
        done = {*self.record.finished, *self.record.dropped}
        self.waiting = [i for i, entry in enumerate(self.entries) if entry.family not in done]
        self.running: dict[int, tuple[Run, float]] = {}
        self.deaths, self.steps = Counter[int](), Counter[int]()

    @property
    def record(self) -> RaceRecord:
        assert self.slot.record
        return self.slot.record

    def next(self) -> tuple[int, Sequence[Leg]] | None:
        """The linear models always start, so that any budget gives a model."""
        while self.waiting:
            entry, template = self.entries[number := self.waiting.pop(0)], self.template
            needed = entry.seconds(template.inputs.job, self.facts) / template.budget.threads**0.5
            left = max((self.clock.deadline or 0) - time.time(), 0)
            if entry.is_network and left < SET_UP_SECONDS + LEAST_SHARE * needed:
                whole = duration(SET_UP_SECONDS + needed)
                self._drop(entry, f"it needs about {whole}, and {duration(left)} was left")
            else:
                return number, [self._start(number, entry)]
        return None

    def on_event(self, number: int, event: Event) -> None:
        watcher.log(self.running[number][0], event)
        self.steps[number] = event.step

    def after_leg(self, number: int) -> bool:
        (run, began), entry = self.running.pop(number), self.entries[number]
        answers = heat.read_answers(self.template.out / entry.family)
        accuracy = float(np.mean(answers.logits.argmax(axis=1) == self.labels))
        speed, took = answers.rows_per_second, duration(time.time() - began)
        run.log({"held_out_accuracy": accuracy, "scored_rows_per_second": speed}, 0)
        run.end("FINISHED")
        self._save(finished=[*self.record.finished, entry.family])

        done = self.steps[number] / entry.schedule(self.template.inputs.job, self.facts).steps
        short = f" The budget had room for {done:.0%} of its steps." * (done < 0.99)
        say(f"{entry.family}: {accuracy:.1%} of the held-out rows, after {took}.{short}")
        return False

    def on_failure(self, number: int, reason: str) -> None:
        run, _ = self.running.pop(number)
        run.tag({"reason": reason})
        run.end("FAILED")
        say(f"{self.entries[number].family} failed. {reason}", "yellow")
        self._drop(self.entries[number], f"it failed: {reason.rstrip('.')}")

    def on_death(self, number: int) -> None:
        self.deaths[number] += 1
        if self.deaths[number] > self.template.inputs.job.recovery.retries:
            return self.on_failure(number, "Its process died, and may have been short of memory.")
        self.running.pop(number)[0].end("KILLED")
        say(f"{self.entries[number].family} lost its process, and starts again.", "yellow")
        return self.waiting.insert(0, number)

    def meanwhile(self) -> None:
        running = ", ".join(self.entries[number].family for number in self.running)
        done = len(self.entries) - len(self.waiting) - len(self.running)
        self.progress(done, f"{running or 'starting'}, at {duration(self.clock.spent())}")

    def _start(self, number: int, entry: Entry) -> Heat:
        template = self.template
        job = entry.job(template.inputs.job)
        run = runs.start(entry.family, None, job.hardware.wait_minutes, parent=self.record.run_id)
        run.describe({"model": entry.family, **asdict(job.model_settings)})
        self.running[number] = run, time.time()
        return replace(
            template,
            inputs=replace(template.inputs, job=job),
            budget=legs.budget_for(job, template.budget),
            scratch=template.scratch / entry.family,
            out=template.out / entry.family,
            deadline=max(self.clock.deadline or 0, time.time() + LEAST_SECONDS),
        )

    def _drop(self, entry: Entry, reason: str) -> None:
        self._save(dropped=self.record.dropped | {entry.family: reason})

    def _save(self, **changes: Any) -> None:
        self.slot.save(replace(self.record, seconds=self.clock.spent(), **changes))
