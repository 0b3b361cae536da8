"""What is left to score: the inputs that are there now, less what the folder already holds."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from textray.corpus import formats
from textray.corpus.discovery import Skip
from textray.corpus.files import File
from textray.corpus.inventory import Inventory, Stamp
from textray.corpus.sources import Source, keeping
from textray.errors import TextrayError
from textray.places import Place
from textray.scoring import parts
from textray.scoring.ledger import Input, Ledger
from textray.scoring.parts import Part


class Conflict(TextrayError):
    """The folder cannot go on with this command. The message is the reason alone."""


@dataclass
class Pending:
    entry: Input
    source: Source | None  # none if it could not be opened this time
    parts: dict[int, Part] = field(default_factory=dict)  # by chunk


@dataclass(frozen=True)
class Plan:
    ledger: Ledger
    pending: list[Pending]
    void: list[Place]  # parts to remove first
    anew: bool  # whether all that the folder holds is void

    @property
    def rows_done(self) -> int:
        whole = sum(entry.rows for entry in self.ledger.inputs if entry.state == "done")
        return whole + sum(part.rows for each in self.pending for part in each.parts.values())


def make(ledger: Ledger, folder: Place | None, find: Callable[[Skip], list[Source]]) -> Plan:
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
        paths = written[each.entry.number]
        for path, part in zip(list(paths), parts.read_all(paths), strict=True):
            if part:
                each.parts[part.chunk] = part
            else:
                void.append(path)
                paths.remove(path)

    number = max((entry.number for entry in entries), default=-1)
    for source in sources:
        if new := [f for f in source.table.files() if (f.location, source.table.sheet) in owners]:
            entries.append(_entry(number := number + 1, source, new))
            pending.append(Pending(entries[-1], source.only(new)))

    sample = next((paths[0] for paths in written.values() if paths), None)
    _keep([each for each in pending if each.source], ledger.options["keep"], sample)
    return Plan(replace(ledger, inputs=entries), pending, void, anew=folder is None)


def _survey(ledger: Ledger, find: Callable[[Skip], list[Source]]) -> tuple[list[Source], Inventory]:
    """Finished tables are not opened, so that a night costs little more than its own files."""
    done = {s.location for entry in ledger.inputs if entry.state == "done" for s in entry.files}
    seen: list[File] = []

    def skip(file: File) -> bool:
        seen.append(file)
        return file.location in done and file.suffix in set(formats.TABLES) - {".xlsx"}

    sources = find(skip)
    return sources, Inventory([*seen, *(f for source in sources for f in source.table.files())])


def _entry(number: int, source: Source, files: Sequence[File]) -> Input:
    stamps = list(map(Stamp.of, files))
    return Input(number, source.name, source.table.sheet, sum(s.bytes for s in stamps), stamps)


def _stamp_version_1(entry: Input, sources: Sequence[Source], parts: int) -> None:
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


def _keep(pending: Sequence[Pending], names: Sequence[str], sample: Place | None) -> None:
    sources = [each.source for each in pending if each.source]
    if sources:
        kept = keeping(sources, names, parts.kept_columns(sample) if sample else None)
        for each, source in zip(pending, kept, strict=True):
            each.source = source
