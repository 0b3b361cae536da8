"""The manifest of a folder of scores, and the plan of what is left to score.

The manifest is stored as `_STARTED` while there is work left, and as `_SUCCESS` once there is none.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from textray.corpus import formats
from textray.corpus.discovery import SUCCESS, Skip
from textray.corpus.files import File
from textray.corpus.fingerprints import FileFingerprint, Inventory
from textray.corpus.formats.documents import Documents
from textray.corpus.sources import Source
from textray.errors import TextrayError
from textray.scoring import parts
from textray.scoring.kept import with_kept_columns
from textray.scoring.parts import Part
from textray.storage import paths
from textray.storage.paths import STARTED, AnyPath, read_document, write_document

FORMAT_VERSION = 2


@dataclass
class ScoredFile:
    """One numbered input: a file, a sheet, or a folder's texts that came since the run before."""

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
    """What a folder of scores is of: one model, one set of options, and numbered inputs."""

    model: str  # a name that no promotion changes
    model_named: str  # as the command had it
    model_digest: str
    options: dict[str, Any]
    inputs: list[ScoredFile] = field(default_factory=list)
    finished: bool = False

    @classmethod
    def read(cls, folder: AnyPath) -> Self | None:
        """Read a folder's manifest, if any. An empty `_STARTED` is none: see `Output.clear`."""
        path = folder / STARTED if (folder / STARTED).exists() else folder / SUCCESS
        if not (path.exists() and path.stat().st_size):
            return None
        content = read_document(path, FORMAT_VERSION)
        inputs = [
            _parse_entry(position, key, entry)
            for position, (key, entry) in enumerate(content["inputs"].items())
        ]
        return cls(
            model=content["model"],
            model_named=content.get("model_named", ""),
            model_digest=content.get("model_digest", ""),
            options=content["options"],
            inputs=inputs,
            finished=path.name == SUCCESS,
        )

    @property
    def rows(self) -> int:
        """The number of records in the finished inputs."""
        return sum(each.rows for each in self.inputs)

    @property
    def errors(self) -> Counter[str]:
        """The records in the finished inputs that have no score, by reason."""
        return sum((Counter(each.errors) for each in self.inputs), Counter[str]())

    def difference(self, wanted: Self) -> str | None:
        """Describe why two manifests cannot share a folder, for use inside an error message.

        A model's folder may have moved, so its digest counts and not its path.
        """
        versions = {self.model, wanted.model}
        both_registered = all(name.startswith("models:/") for name in versions)
        if len(versions) > 1 and (both_registered or not self.model_digest):
            return f"its scores are from {self.model}, and {wanted.model_named} is {wanted.model}"
        if self.model_digest not in ("", wanted.model_digest):
            return f"its scores are from {self.model} as it was then, and this model is another"
        for name, value in self.options.items():
            other = wanted.options[name]
            if value != other:
                return f"it has {_flag(name, value)}, and this has {_flag(name, other)}"
        return None

    def begin(self, folder: AnyPath) -> None:
        """Store the manifest as `_STARTED`, which marks the folder as unfinished."""
        self._write(folder / STARTED)
        paths.remove(folder / SUCCESS)

    def publish(self, folder: AnyPath) -> None:
        """Store the manifest as `_SUCCESS`, which marks the folder as finished."""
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


class Conflict(TextrayError):
    """The folder cannot go on with this command. The message is the reason alone."""


@dataclass
class Pending:
    """An input that is not finished, with the parts that it has so far."""

    entry: ScoredFile
    source: Source | None  # none if it could not be opened this time
    parts: dict[int, Part] = field(default_factory=dict)  # by chunk


@dataclass(frozen=True)
class Plan:
    """What a run has to do to a folder of scores."""

    manifest: ScoreManifest
    pending: list[Pending]
    obsolete: list[AnyPath]  # parts to remove first
    start_over: bool  # whether all that the folder holds is obsolete

    @property
    def rows_done(self) -> int:
        """The number of records that earlier runs have scored."""
        whole = sum(entry.rows for entry in self.manifest.inputs if entry.state == "done")
        return whole + sum(part.rows for each in self.pending for part in each.parts.values())


def make_plan(
    manifest: ScoreManifest, folder: AnyPath | None, find: Callable[[Skip], list[Source]]
) -> Plan:
    """Work out what is left to score: the inputs that are there now, less what the folder holds.

    The manifest's parts are in `folder`, which is None for a fresh start. `find` gives the inputs.
    """
    written = parts.list_by_input(folder) if folder else defaultdict(list)
    for entry in manifest.inputs:
        if entry.files and entry.state == "done" and len(written[entry.number]) != entry.parts:
            entry.state = "open"  # someone removed a part
    sources, inventory = _survey(manifest, find)
    unclaimed = {
        (file.location, source.table.sheet): source
        for source in sources
        for file in source.table.files()
    }

    # Match the manifest's inputs to the files that are there now.
    entries: list[ScoredFile] = []
    pending: list[Pending] = []
    obsolete: list[AnyPath] = []
    for entry in manifest.inputs:
        if not entry.files:
            _upgrade_version_1(entry, sources, len(written[entry.number]))
        if difference := inventory.difference(entry.files):
            if entry.state != "failed":
                raise Conflict(difference)
            obsolete += written.pop(entry.number, [])  # mended or taken away, as the failure asked
            continue
        entries.append(entry)
        files = list(filter(None, map(inventory.find, entry.files)))
        claimed = [unclaimed.pop((file.location, entry.sheet), None) for file in files]
        if entry.state != "done":
            was_a_folder = entry.files[0].name != entry.name and not entry.sheet
            if was_a_folder and claimed[0] and not isinstance(claimed[0].table, Documents):
                raise Conflict(f"it took each file in {entry.name} for one text, and not for lines")
            source = _renamed(claimed[0].only(files), entry.name) if claimed[0] else None
            pending.append(Pending(entry, source))

    # Find the chunks of the unfinished inputs that are done already.
    for each in pending:
        part_files = written[each.entry.number]
        for path, part in zip(list(part_files), parts.read_all(part_files), strict=True):
            if part:
                each.parts[part.chunk] = part
            else:
                obsolete.append(path)
                part_files.remove(path)

    # The files that no entry claimed are new inputs.
    number = max((entry.number for entry in entries), default=-1)
    for source in sources:
        sheet = source.table.sheet
        new = [file for file in source.table.files() if (file.location, sheet) in unclaimed]
        if new:
            number += 1
            entries.append(_new_entry(number, source, new))
            pending.append(Pending(entries[-1], source.only(new)))

    any_part = next((part_files[0] for part_files in written.values() if part_files), None)
    _add_kept_columns(pending, manifest.options["keep"], any_part)
    return Plan(replace(manifest, inputs=entries), pending, obsolete, start_over=folder is None)


def _parse_entry(position: int, key: str, content: dict[str, Any]) -> ScoredFile:
    in_version_1: dict[str, Any] = {"number": position, "name": key, "sheet": "", "state": "done"}
    content["files"] = [FileFingerprint(**each) for each in content.get("files", [])]
    return ScoredFile(**in_version_1 | content)


def _flag(name: str, value: Any) -> str:
    values = [value] if isinstance(value, str) else value or []
    return " ".join(f"--{name} {each}" for each in values) or f"no --{name}"


def _survey(
    manifest: ScoreManifest, find: Callable[[Skip], list[Source]]
) -> tuple[list[Source], Inventory]:
    """Find the inputs.

    Finished tables are not opened, so that a run costs little more than its new files.
    """
    finished = [entry for entry in manifest.inputs if entry.state == "done"]
    done = {fingerprint.location for entry in finished for fingerprint in entry.files}
    seen: list[File] = []

    def skip(file: File) -> bool:
        seen.append(file)
        return file.location in done and file.suffix in set(formats.TABLES) - {".xlsx"}

    sources = find(skip)
    return sources, Inventory([*seen, *(f for source in sources for f in source.table.files())])


def _new_entry(number: int, source: Source, files: Sequence[File]) -> ScoredFile:
    fingerprints = [FileFingerprint.of(file) for file in files]
    return ScoredFile(
        number=number,
        name=source.name,
        sheet=source.table.sheet,
        bytes=sum(fingerprint.bytes for fingerprint in fingerprints),
        files=fingerprints,
    )


def _upgrade_version_1(entry: ScoredFile, sources: Sequence[Source], part_count: int) -> None:
    """Add fingerprints to an entry of format 1, which knows an input only by its name and size."""
    source = next((source for source in sources if source.name == entry.name), None)
    if source is None:
        raise Conflict(f"{entry.name} is no longer among the inputs")
    now = _new_entry(entry.number, source, list(source.table.files()))
    if now.bytes != entry.bytes:
        raise Conflict(f"{entry.name} has changed")
    entry.files = now.files
    entry.sheet = now.sheet
    entry.parts = part_count


def _renamed(source: Source, name: str) -> Source:
    """Rename a source, so its parts have one `source` however a later command spells it."""
    return replace(source, table=replace(source.table, file=replace(source.table.file, name=name)))


def _add_kept_columns(
    pending: Sequence[Pending], names: Sequence[str], any_part: AnyPath | None
) -> None:
    """Make the pending sources carry the kept columns, with the types that the folder has."""
    opened = [each for each in pending if each.source]
    if opened:
        sources = [each.source for each in opened if each.source]
        existing = parts.kept_columns(any_part) if any_part else None
        for each, source in zip(opened, with_kept_columns(sources, names, existing), strict=True):
            each.source = source
