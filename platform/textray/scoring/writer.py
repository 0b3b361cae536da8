"""The one writer of a folder of scores. It is the driver, and it holds the folder's lock.

So a worker that outlives its job, or does a chunk twice, cannot touch the folder.
"""

from dataclasses import replace

from textray.console import counted, say
from textray.corpus.chunks import PendingChunks
from textray.corpus.fingerprints import Inventory
from textray.errors import TextrayError, require
from textray.inference.drift import DriftSums
from textray.scoring import parts
from textray.scoring.manifest import Pending, Plan
from textray.scoring.parts import Part
from textray.storage import paths
from textray.storage.folders import Confirm, Output
from textray.storage.paths import write_file

MOST_NAMED = 10  # failures, in the final error


class Failures:
    """The files that failed. One does not stop the rest being scored, but the job then fails."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, failure: TextrayError) -> None:
        """Record a failure and warn of it, once."""
        if str(failure) not in self.messages:
            self.messages.append(str(failure))
            say(f"This job will fail once the rest is scored: {failure}", "yellow")

    def check_none(self) -> None:
        """Raise one error that lists the failures, if there were any."""
        lines = self.messages[:MOST_NAMED]
        if len(self.messages) > MOST_NAMED:
            lines.append(f"And {len(self.messages) - MOST_NAMED:,} more files.")
        kept = "The rest is scored. Mend or remove what failed, and run the same command."
        require(not lines, "\n".join([*lines, kept]))


class Writer:
    """Carries out a plan: it writes the parts that workers return, and keeps the manifest."""

    def __init__(self, output: Output, plan: Plan, confirm: Confirm, failures: Failures) -> None:
        self.output = output
        self.folder = output.folder
        self.plan = plan
        self.confirm = confirm
        self.failures = failures
        self.pending = {each.entry.number: each for each in plan.pending}
        self.failed: set[int] = set()
        self.new_rows = 0
        self.sums = DriftSums()

    def pending_chunks(self) -> list[PendingChunks]:
        """List the chunks that are still to score, for each input that has any."""
        left = []
        for number, each in self.pending.items():
            if each.source and not parts.are_complete(each.parts):
                done = {chunk: part.span for chunk, part in each.parts.items()}
                left.append(PendingChunks(each.source, number, done))
        return left

    def begin(self) -> None:
        """Remove the obsolete parts, and store the manifest as unfinished.

        The parts go first, since their numbers may be given out again.
        """
        self.confirm()
        if self.plan.start_over:
            self.output.clear()
        for path in self.plan.obsolete:
            paths.remove(path)
        self.plan = replace(self.plan, obsolete=[], start_over=False)
        self.plan.manifest.begin(self.folder)

    def write(self, part: Part, content: bytes, sums: DriftSums) -> None:
        """Write a chunk's part, unless it is there already."""
        written = self.pending[part.file].parts
        if part.chunk not in written:
            self.confirm()
            write_file(self.folder / part.name, content)
            written[part.chunk] = part
            self.new_rows += part.rows
            self.sums += sums

    def fail(self, file: int, error: TextrayError) -> None:
        """Mark an input as failed. That is stored at once, so the user may stop and mend it."""
        self.failures.add(error)
        if file not in self.failed:
            self.failed.add(file)
            self.pending[file].entry.state = "failed"
            self.begin()

    def publish(self, max_errors: float) -> None:
        """Check each input, and mark the folder as finished, or raise if any failed.

        A finished folder with nothing new is left untouched.
        """
        if self.plan.manifest.finished and not (self.pending or self.failures.messages):
            return
        for number, each in self.pending.items():
            if number not in self.failed:
                self._close(each, max_errors)
        self.begin()
        self.failures.check_none()
        require(self.plan.manifest.rows, "The input has a header but no rows.")
        self.plan.manifest.publish(self.folder)

    def _close(self, each: Pending, max_errors: float) -> None:
        """Mark an input as done, or else as failed, with the reason."""
        entry = each.entry
        done = each.parts.values()
        rows = sum(part.rows for part in done)
        errors = parts.total_errors(done)
        if not each.source or (done and not parts.are_complete(each.parts)):
            fault = f"{entry.name} could not be read to its end."
        elif _has_changed(each):
            fault = f"{entry.name} changed while it was being scored."
            self.plan.obsolete.extend(self.folder / part.name for part in done)
        elif errors.total() > max_errors * rows:
            fault = (
                f"Of the {rows:,} records in {entry.name}, too many have no score: "
                f"{counted(errors)}. Check --text, or raise --max-errors from {max_errors}."
            )
        else:
            entry.state = "done"
            entry.parts = len(done)
            entry.rows = rows
            entry.errors = dict(errors)
            entry.star_titles = sum(part.star_titles for part in done)
            return
        entry.state = "failed"
        self.failures.messages.append(fault)


def _has_changed(each: Pending) -> bool:
    assert each.source
    try:
        return Inventory(each.source.table.files()).difference(each.entry.files) is not None
    except FileNotFoundError:
        return True
