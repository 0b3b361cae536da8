"""The files that a search for data does not read. Each is counted or refused."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from textray.console import say
from textray.corpus.files import File
from textray.errors import OnFailure, TextrayError
from textray.storage.paths import AnyPath

EXAMPLES = 3  # names given for each reason


@dataclass
class LeftOut:
    """Collects what is left out until the search ends, since a later argument may name it."""

    _passed: dict[AnyPath, tuple[str, str]] = field(default_factory=dict)  # reason and name
    _refused: dict[AnyPath, TextrayError] = field(default_factory=dict)

    def pass_over(self, files: Iterable[File], what: str) -> None:
        """Count some files that are no data. `what` completes "Passing over ..."."""
        for file in files:
            self._passed.setdefault(file.path, (what, file.name))

    def refuse(self, file: File, error: TextrayError) -> None:
        """Note a file that could be data, but cannot be read."""
        self._refused.setdefault(file.path, error)

    @property
    def has_refusals(self) -> bool:
        """Whether any file has been refused."""
        return bool(self._refused)

    def describe(self) -> list[str]:
        """Return a sentence for each kind of file that was passed over."""
        by_reason = defaultdict(list)
        for what, name in self._passed.values():
            by_reason[what].append(name)
        sentences = []
        for what, names in by_reason.items():
            more = f" and {len(names) - EXAMPLES:,} more" if len(names) > EXAMPLES else ""
            examples = ", ".join(names[:EXAMPLES])
            sentences.append(f"Passing over {what} ({len(names):,}): {examples}{more}.")
        return sentences

    def report(self, read: Iterable[File], on_failure: OnFailure) -> None:
        """Say what was passed over and hand on the refusals, but for files that are `read`."""
        if self._passed or self._refused:
            for file in read:
                self._passed.pop(file.path, None)
                self._refused.pop(file.path, None)
        for sentence in self.describe():
            say(sentence)
        for error in self._refused.values():
            on_failure(error)
