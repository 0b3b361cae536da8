"""What a folder of scores is of: one model, one set of options, and numbered inputs.

It is `_STARTED` while there is work left, and `_SUCCESS` once there is none.

What is left to score: the inputs that are there now, less what the folder already holds.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from textray.corpus import formats
from textray.corpus.discovery import SUCCESS, Skip
from textray.corpus.files import File, FileFingerprint, Inventory
from textray.corpus.sources import Source, keeping
from textray.errors import TextrayError
from textray.scoring import parts
from textray.scoring.parts import Part
from textray.storage import paths
from textray.storage.paths import STARTED, AnyPath, read_document, write_document

FORMAT_VERSION = 2


@dataclass
class ScoredFile:
    """A file, a sheet, or those texts of a folder that came since the run before."""

    number: int
    name: str
    sheet: str
    bytes: int
    files: list[FileFingerprint]  # none in version 1, which knows only the size
    state: Literal["open", "failed", "done"] = "open"
    parts: int = 0  # this and the rest count once it is done
    rows: int = 0
    errors: dict[str, int] = field(default_factory=dict)
    star_titles: int = 0


@dataclass
class ScoreManifest:
    model: str  # a name that no promotion changes
    model_named: str  # as the command had it
    model_digest: str
    options: dict[str, Any]
    inputs: list[ScoredFile] = field(default_factory=list)
    finished: bool = False

    @classmethod
    def read(cls, folder: AnyPath) -> Self | None:
        """An empty `_STARTED` vouches for nothing: see `Output.clear`."""
        path = folder / STARTED if (folder / STARTED).exists() else folder / SUCCESS
        if not (path.exists() and path.stat().st_size):
            return None
        content = read_document(path, FORMAT_VERSION)
        inputs = [_input(i, *each) for i, each in enumerate(content["inputs"].items())]
        named, digest = content.get("model_named", ""), content.get("model_digest", "")
        return cls(
            content["model"], named, digest, content["options"], inputs, path.name == SUCCESS
        )

    @property
    def rows(self) -> int:
        return sum(each.rows for each in self.inputs)

    @property
    def errors(self) -> Counter[str]:
        return sum((Counter(each.errors) for each in self.inputs), Counter[str]())

    def difference(self, wanted: Self) -> str | None:
        """Why the two cannot share a folder, as a clause. A model folder may have moved."""
        versions = {self.model, wanted.model}
        if len(versions) > 1 and (
            not self.model_digest or all(name.startswith("models:/") for name in versions)
        ):
            return f"its scores are from {self.model}, and {wanted.model_named} is {wanted.model}"
        if self.model_digest not in ("", wanted.model_digest):
            return f"its scores are from {self.model} as it was then, and this model is another"
        for name, value in self.options.items():
            if value != wanted.options[name]:
                return (
                    f"it has {_flag(name, value)}, and this has {_flag(name, wanted.options[name])}"
                )
        return None

    def begin(self, folder: AnyPath) -> None:
        self._write(folder / STARTED)
        paths.remove(folder / SUCCESS)

    def publish(self, folder: AnyPath) -> None:
        self._write(folder / SUCCESS)
        paths.remove(folder / STARTED)

    def _write(self, path: AnyPath) -> None:
        inputs: dict[str, Any] = {}
        for each in self.inputs:
            key = f"{each.name} ({each.number})" if each.name in inputs else each.name
            inputs[key] = vars(each) | {"files": list(map(vars, each.files))}
        content = {
            "model": self.model,
            "model_named": self.model_named,
            "model_digest": self.model_digest,
            "rows": self.rows,
            "errors": self.errors.total(),
            "options": self.options,
            "inputs": inputs,
        }
        write_document(path, FORMAT_VERSION, content)


def _input(position: int, key: str, content: dict[str, Any]) -> ScoredFile:
    in_version_1: dict[str, Any] = {"number": position, "name": key, "sheet": "", "state": "done"}
    content["files"] = [FileFingerprint(**stamp) for stamp in content.get("files", [])]
    return ScoredFile(**in_version_1 | content)


def _flag(name: str, value: Any) -> str:
    values = [value] if isinstance(value, str) else value or []
    return " ".join(f"--{name} {each}" for each in values) or f"no --{name}"


class Conflict(TextrayError):
    """The folder cannot go on with this command. The message is the reason alone."""


@dataclass
class Pending:
    entry: ScoredFile
    source: Source | None  # none if it could not be opened this time
    parts: dict[int, Part] = field(default_factory=dict)  # by chunk


@dataclass(frozen=True)
class Plan:
    ledger: ScoreManifest
    pending: list[Pending]
    void: list[AnyPath]  # parts to remove first
    anew: bool  # whether all that the folder holds is void

    @property
    def rows_done(self) -> int:
        whole = sum(entry.rows for entry in self.ledger.inputs if entry.state == "done")
        return whole + sum(part.rows for each in self.pending for part in each.parts.values())


def make_plan(
    ledger: ScoreManifest, folder: AnyPath | None, find: Callable[[Skip], list[Source]]
) -> Plan:
    """Go on from a ledger, whose parts are in `folder`. `find` gives the inputs as they are now."""
    written = parts.listed(folder) if folder else defaultdict(list)
    for entry in ledger.inputs:
        if entry.files and entry.state == "done" and len(written[entry.number]) != entry.parts:
            entry.state = "open"  # someone removed a part
    sources, inventory = _survey(ledger, find)
    owners = {(f.location, s.table.sheet): s for s in sources for f in s.table.files()}

    entries, pending, void = [], [], []
    for entry in ledger.inputs:
        if not entry.files:
            _stamp_version_1(entry, sources, len(written[entry.number]))
        if difference := inventory.difference(entry.files):
            if entry.state != "failed":
                raise Conflict(difference)
            void += written.pop(entry.number, [])  # mended or taken away, as the failure asked
            continue
        entries.append(entry)
        files = list(filter(None, map(inventory.find, entry.files)))
        source, *_ = [owners.pop((file.location, entry.sheet), None) for file in files]
        if entry.state != "done":
            pending.append(Pending(entry, source and _named(source.only(files), entry.name)))

    for each in pending:
        files = written[each.entry.number]
        for path, part in zip(list(files), parts.read_all(files), strict=True):
            if part:
                each.parts[part.chunk] = part
            else:
                void.append(path)
                files.remove(path)

    number = max((entry.number for entry in entries), default=-1)
    for source in sources:
        if new := [f for f in source.table.files() if (f.location, source.table.sheet) in owners]:
            entries.append(_entry(number := number + 1, source, new))
            pending.append(Pending(entries[-1], source.only(new)))

    sample = next((paths[0] for paths in written.values() if paths), None)
    _keep([each for each in pending if each.source], ledger.options["keep"], sample)
    return Plan(replace(ledger, inputs=entries), pending, void, anew=folder is None)


def _survey(
    ledger: ScoreManifest, find: Callable[[Skip], list[Source]]
) -> tuple[list[Source], Inventory]:
    """Finished tables are not opened, so that a night costs little more than its own files."""
    done = {s.location for entry in ledger.inputs if entry.state == "done" for s in entry.files}
    seen: list[File] = []

    def skip(file: File) -> bool:
        seen.append(file)
        return file.location in done and file.suffix in set(formats.TABLES) - {".xlsx"}

    sources = find(skip)
    return sources, Inventory([*seen, *(f for source in sources for f in source.table.files())])


def _entry(number: int, source: Source, files: Sequence[File]) -> ScoredFile:
    stamps = list(map(FileFingerprint.of, files))
    return ScoredFile(number, source.name, source.table.sheet, sum(s.bytes for s in stamps), stamps)


def _stamp_version_1(entry: ScoredFile, sources: Sequence[Source], parts: int) -> None:
    """That format knows an input by its name and size. From now on it is known by its content."""
    source = next((source for source in sources if source.name == entry.name), None)
    if source is None:
        raise Conflict(f"{entry.name} is no longer among the inputs")
    now = _entry(entry.number, source, list(source.table.files()))
    if now.bytes != entry.bytes:
        raise Conflict(f"{entry.name} has changed")
    entry.files, entry.sheet, entry.parts = now.files, now.sheet, parts


def _named(source: Source, name: str) -> Source:
    """One file has one `source` in all its parts, however a later command spells it."""
    return replace(source, table=replace(source.table, file=replace(source.table.file, name=name)))


def _keep(pending: Sequence[Pending], names: Sequence[str], sample: AnyPath | None) -> None:
    sources = [each.source for each in pending if each.source]
    if sources:
        kept = keeping(sources, names, parts.kept_columns(sample) if sample else None)
        for each, source in zip(pending, kept, strict=True):
            each.source = source
