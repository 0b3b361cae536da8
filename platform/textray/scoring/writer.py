"""The one writer of a folder of scores. It is the driver, and it holds the folder's lock.

So a worker that outlives its job, or does a chunk twice, cannot touch the folder.
"""

from dataclasses import replace

from textray.console import counted, say
from textray.corpus.chunks import PendingChunks
from textray.corpus.files import Inventory
from textray.errors import TextrayError, require
from textray.inference.drift import DriftSums
from textray.scoring import parts
from textray.scoring.manifest import Pending, Plan
from textray.scoring.parts import Part
from textray.storage import paths
from textray.storage.folders import Confirm, Output
from textray.storage.paths import write_file

MOST_NAMED = 10


class Failures:
    """One bad file does not stop the others from being scored, but the job then fails."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, failure: TextrayError) -> None:
        if str(failure) not in self.messages:
            self.messages.append(str(failure))
            say(f"This job will fail once the rest is scored: {failure}", "yellow")

    def conclude(self) -> None:
        more = len(self.messages) - MOST_NAMED
        lines = self.messages[:MOST_NAMED] + [f"And {more:,} more files."] * (more > 0)
        kept = "The rest is scored. Mend or remove what failed, and run the same command."
        require(not lines, "\n".join([*lines, kept]))


class Writer:
    def __init__(self, output: Output, plan: Plan, confirm: Confirm, failures: Failures) -> None:
        self.output, self.folder, self.plan = output, output.folder, plan
        self.confirm, self.failures = confirm, failures
        self.pending = {each.entry.number: each for each in plan.pending}
        self.failed: set[int] = set()
        self.new_rows, self.sums = 0, DriftSums()

    def remainders(self) -> list[PendingChunks]:
        return [
            PendingChunks(
                each.source, number, {chunk: part.span for chunk, part in each.parts.items()}
            )
            for number, each in self.pending.items()
            if each.source and not parts.are_all(each.parts)
        ]

    def begin(self) -> None:
        """Void parts go first, since their numbers may be given out again."""
        self.confirm()
        if self.plan.anew:
            self.output.clear()
        for path in self.plan.void:
            paths.remove(path)
        self.plan = replace(self.plan, void=[], anew=False)
        self.plan.ledger.begin(self.folder)

    def write(self, part: Part, content: bytes, sums: DriftSums) -> None:
        if part.chunk not in (written := self.pending[part.file].parts):
            self.confirm()
            write_file(self.folder / part.name, content)
            written[part.chunk] = part
            self.new_rows += part.rows
            self.sums += sums

    def fail(self, file: int, error: TextrayError) -> None:
        """Recorded at once, so that the user may stop the job and mend the file."""
        self.failures.add(error)
        if file not in self.failed:
            self.failed.add(file)
            self.pending[file].entry.state = "failed"
            self.begin()

    def publish(self, max_errors: float) -> None:
        """A finished folder with nothing new is left untouched."""
        if self.plan.ledger.finished and not (self.pending or self.failures.messages):
            return
        for number, each in self.pending.items():
            if number not in self.failed:
                self._close(each, max_errors)
        self.begin()
        self.failures.conclude()
        require(self.plan.ledger.rows, "The input has a header but no rows.")
        self.plan.ledger.publish(self.folder)

    def _close(self, each: Pending, max_errors: float) -> None:
        entry, done = each.entry, each.parts.values()
        rows, errors = sum(part.rows for part in done), parts.errors_of(done)
        if not each.source or (done and not parts.are_all(each.parts)):
            fault = f"{entry.name} could not be read to its end."
        elif _moved_on(each):
            fault = f"{entry.name} changed while it was being scored."
            self.plan.void.extend(self.folder / part.name for part in done)
        elif errors.total() > max_errors * rows:
            fault = (
                f"Of the {rows:,} records in {entry.name}, too many have no score: "
                f"{counted(errors)}. Check --text, or raise --max-errors from {max_errors}."
            )
        else:
            entry.state, entry.parts, entry.rows = "done", len(done), rows
            entry.errors, entry.star_titles = dict(errors), sum(part.star_titles for part in done)
            return
        entry.state = "failed"
        self.failures.messages.append(fault)


def _moved_on(each: Pending) -> bool:
    assert each.source
    try:
        return Inventory(each.source.table.files()).difference(each.entry.files) is not None
    except FileNotFoundError:
        return True
