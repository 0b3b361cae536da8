"""The one writer of a folder of scores. It is the driver, and it holds the folder's lock.

So a worker that outlives its job, or does a chunk twice, cannot touch the folder.
"""

from concurrent.futures import ThreadPoolExecutor

from textray.console import counted, say
from textray.corpus.fingerprints import Inventory
from textray.corpus.sources import paths_of
from textray.errors import TextrayError, require
from textray.inference.drift import DriftSums
from textray.scoring import checksums, parts
from textray.scoring.manifest import READERS, ScoreManifest
from textray.scoring.parts import Part
from textray.scoring.plan import Pending, Plan, restart_note
from textray.scoring.resume import ScoredEnd, Unscored
from textray.storage import paths, stamps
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

    def __init__(self, plan: Plan, confirm: Confirm) -> None:
        self.output = plan.output
        self.plan = plan
        self.manifest = plan.manifest
        self.confirm = confirm
        self.failures = Failures()
        self.pending = {each.entry.number: each for each in plan.pending}
        self.failed: set[int] = set()
        self.new_rows = 0
        self.sums = DriftSums()
        for failure in plan.failures:
            self.failures.add(failure)

    def unscored(self) -> list[Unscored]:
        """List the chunks that are still to score, for each input that has any."""
        return [
            Unscored(each.source, number, dict(each.parts))
            for number, each in self.pending.items()
            if each.source and number not in self.failed and not parts.are_complete(each.parts)
        ]

    def begun_by_other_readers(self) -> list[ScoredEnd]:
        """List the inputs whose parts are to be checked before any more join them."""
        return [
            ScoredEnd(each.source, number, dict(each.parts))
            for number, each in self.pending.items()
            if each.source and each.entry.readers != READERS
        ]

    def restart(self, file: int) -> None:
        """Have the next `begin` remove an input's parts, so that it is scored from its start."""
        say(restart_note(self.pending[file].entry), "yellow")
        self.plan.restart(self.pending[file])

    def begin(self) -> None:
        """Store the manifest as unfinished, and bring the parts in line with it.

        The obsolete parts go first, since their numbers may be given out again.
        """
        plan = self.plan
        self.confirm()
        if plan.start_over:
            self.output.clear()
        if plan.obsolete:
            ScoreManifest.reopen(self.output.folder)
        for name in plan.obsolete:
            paths.remove(self.output.path(name))
        # Without its checksum, a part that a kill leaves outdated is decoded, and so is noticed.
        rows = {
            name: self.manifest.checksums.pop(name).rows
            for name in plan.outdated
            if name in self.manifest.checksums
        }
        plan.start_over, plan.obsolete, plan.outdated = False, [], []
        self.manifest.begin(self.output.folder)
        if rows:
            columns = ", ".join(f"{each.name} ({each.type})" for each in self.manifest.kept or [])
            say(f"Giving the earlier parts the kept columns that the new files need: {columns}.")
            with ThreadPoolExecutor(paths.REQUESTS) as executor:
                list(executor.map(self._rewrite, rows, rows.values()))

    def write(self, part: Part, content: bytes, sums: DriftSums) -> None:
        """Write a chunk's part, unless it is there already."""
        written = self.pending[part.file].parts
        if part.chunk not in written:
            self._store(part.name, content, part.rows)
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

        In a finished folder with nothing new, only the stamps of touched files are renewed.
        """
        plan = self.plan
        has_work = self.pending or self.failures.messages or plan.obsolete or plan.outdated
        if self.manifest.finished and not has_work:
            if plan.is_renewed:
                self.confirm()
                self.manifest.publish(self.output.folder)
            return
        stamps.look_again(paths_of(each.source for each in plan.pending if each.source))
        for number, each in self.pending.items():
            if number not in self.failed:
                self._close(each, max_errors)
        self._stamp_new_parts()
        self.begin()
        if self.output.is_replacement and not self.manifest.checksums:
            paths.remove_folder(self.output.folder)  # a refused job leaves no trace
        self.failures.check_none()
        require(self.manifest.rows, "The input has a header but no rows.")
        self.manifest.publish(self.output.folder)

    def swap_into(self, output: Output) -> None:
        """Put the finished replacement in the place of the earlier scores."""
        self.confirm()
        output.swap()
        self.manifest.checksums = checksums.stamped(output, self.manifest.checksums)
        self.manifest.publish(output.folder)

    def _store(self, name: str, content: bytes, rows: int) -> None:
        self.confirm()
        write_file(self.output.path(name), content)
        self.manifest.checksums[name] = checksums.of(content, rows)

    def _rewrite(self, name: str, rows: int) -> None:
        content = self.output.path(name).read_bytes()
        self._store(name, parts.with_columns(content, self.manifest.kept or []), rows)

    def _stamp_new_parts(self) -> None:
        new = {name: each for name, each in self.manifest.checksums.items() if not each.modified}
        self.manifest.checksums |= checksums.stamped(self.output, new)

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
            self.plan.restart(each)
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
