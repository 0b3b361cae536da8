"""The folders that a job writes: its `--out`, and scratch space."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from textray.corpus.sources import Source
from textray.errors import TextrayError, require
from textray.settings import home

STARTED = "_STARTED"
DRAFT = r"\.[0-9a-f]{32}\.draft"


@dataclass(frozen=True)
class Output:
    """A folder that one job has to itself. `_STARTED` stands in it until `seal` does."""

    folder: Path
    seal: str
    files: str  # a pattern for the other files that this kind of job writes
    overwrite: bool

    def check(self, sources: Sequence[Source] = ()) -> None:
        require(not self.folder.is_file(), f"--out {self.folder} is a file. Name a folder.")
        require(
            all(source.table.file.path.resolve().parent != self.folder for source in sources),
            f"--out {self.folder} holds the input. Name another folder.",
        )
        present, ours = self._contents(), self._ours()
        foreign = [path for path in present if path not in ours]
        if foreign:
            raise TextrayError(
                f"--out {self.folder} holds {foreign[0].name}, which this command did not write. "
                "Name a new or empty folder."
            )
        require(
            self.overwrite or not present,
            f"--out {self.folder} holds an earlier result. Name another, or pass --overwrite.",
        )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """A job that fails before it writes anything leaves the folder free."""
        self.check()  # again, as another job may have come while Ray started
        self.folder.mkdir(parents=True, exist_ok=True)
        earlier = [path for path in self._ours() if path.name != STARTED]
        (self.folder / STARTED).touch(exist_ok=self.overwrite)
        for path in sorted(earlier, key=lambda path: path.name != self.seal):
            path.unlink()
        try:
            yield
        finally:
            if (self.folder / self.seal).exists() or len(self._contents()) == 1:
                (self.folder / STARTED).unlink()

    def _contents(self) -> list[Path]:
        return [path for path in self.folder.glob("*") if path.name != ".DS_Store"]

    def _ours(self) -> set[Path]:
        seal = self.folder / self.seal
        sealed = seal.is_file() and b'"format_version"' in seal.read_bytes()
        if not (sealed or (self.folder / STARTED).exists()):
            return set()
        pattern = "|".join([re.escape(self.seal), STARTED, DRAFT, self.files])
        return {path for path in self._contents() if re.fullmatch(pattern, path.name)}


@contextmanager
def scratch() -> Iterator[Path]:
    """Under TEXTRAY_HOME, since the system's temporary folder is often small, or in memory."""
    (home() / "scratch").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home() / "scratch", ignore_cleanup_errors=True) as folder:
        yield Path(folder)
