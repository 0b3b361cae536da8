"""The plan of what is left to score: the inputs that are there now, less what the folder holds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from textray.corpus import formats
from textray.corpus.discovery import Skip
from textray.corpus.files import File
from textray.corpus.fingerprints import FileFingerprint, Inventory
from textray.corpus.formats.documents import Documents
from textray.corpus.sources import Source
from textray.errors import OnFailure, TextrayError
from textray.scoring import checksums, kept, parts
from textray.scoring.checksums import Health
from textray.scoring.manifest import READERS, Conflict, ScoredFile, ScoreManifest
from textray.scoring.parts import Part
from textray.storage.folders import Output

FindSources = Callable[[Skip, OnFailure], list[Source]]


@dataclass
class Pending:
    """An input that is not finished, with the parts that it has so far."""

    entry: ScoredFile
    source: Source | None  # none if it could not be opened this time
    parts: dict[int, Part] = field(default_factory=dict)  # by chunk


@dataclass
class Plan:
    """What a run has to do to a folder of scores."""

    output: Output
    manifest: ScoreManifest
    start_over: bool  # whether all that the folder holds is obsolete
    pending: list[Pending] = field(default_factory=list)
    obsolete: list[str] = field(default_factory=list)  # parts to remove first
    outdated: list[str] = field(default_factory=list)  # parts with other kept columns
    is_renewed: bool = False  # whether the manifest has stamps that the stored one lacks
    notes: list[str] = field(default_factory=list)  # for the user
    failures: list[TextrayError] = field(default_factory=list)  # of files that cannot be opened

    @property
    def rows_done(self) -> int:
        """The number of records that earlier runs have scored."""
        return sum(checksum.rows for checksum in self.manifest.checksums.values())

    def drop(self, names: Sequence[str]) -> None:
        """Make these parts obsolete."""
        self.obsolete += names
        for name in names:
            self.manifest.checksums.pop(name, None)

    def restart(self, each: Pending) -> None:
        """Plan to score an input from its start."""
        self.drop([part.name for part in each.parts.values()])
        each.parts.clear()
        each.entry.readers = READERS


def make_plan(manifest: ScoreManifest, output: Output, find: FindSources, start_over: bool) -> Plan:
    """Work out what is left to do, writing nothing. Raise `Conflict` if the folder cannot go on."""
    health = Health() if start_over else checksums.check(output, manifest.checksums)
    plan = Plan(output, replace(manifest, checksums=dict(health.healthy)), start_over)
    plan.is_renewed = health.healthy != manifest.checksums
    written = defaultdict(list)
    for name in sorted(health.healthy):
        written[parts.input_number(name)].append(name)

    plan.drop(health.damaged)
    for name in health.damaged:
        plan.notes.append(f"{output.path(name)} is damaged, so its rows are scored again.")
    damaged = set(map(parts.input_number, health.damaged))
    for entry in manifest.inputs:
        rows = sum(health.healthy[name].rows for name in written[entry.number])
        if entry.state == "done" and rows != entry.rows:
            entry.state = "open"
            if entry.number not in damaged:
                plan.notes.append(f"A part of {entry.name} is missing, and is scored again.")

    _match_inputs(plan, written, find)
    _read_footers(plan, written)
    _choose_kept_columns(plan, health)
    return plan


def restart_note(entry: ScoredFile) -> str:
    """Tell the user that an input's parts cannot be joined by new ones."""
    return (
        f"{entry.name} is now read otherwise than when it was begun, so it is scored again from "
        "its start. Its rows may get other numbers."
    )


def _match_inputs(plan: Plan, written: dict[int, list[str]], find: FindSources) -> None:
    """Match the manifest's inputs to the files that are there now. The other files are new."""
    sources, inventory = _survey(plan, find)
    unclaimed = {
        (file.location, source.table.sheet): source
        for source in sources
        for file in source.table.files()
    }
    entries: list[ScoredFile] = []
    for entry in plan.manifest.inputs:
        if not entry.files:
            _upgrade_version_1(entry, sources, len(written[entry.number]))
        if difference := inventory.difference(entry.files):
            if entry.state != "failed":
                raise Conflict(difference)
            plan.drop(written.pop(entry.number, []))  # mended or taken away, as the failure asked
            continue
        files = list(filter(None, map(inventory.find, entry.files)))
        renewed = [inventory.renewed[fingerprint] for fingerprint in entry.files]
        plan.is_renewed |= renewed != entry.files
        entry.files = renewed

        keys = [(file.location, entry.sheet) for file in files]
        if entry.state != "done":
            source = unclaimed.get(keys[0])
            if source and _is_regrouped(entry, source):
                plan.drop(written.pop(entry.number, []))
                plan.notes.append(restart_note(entry))
                continue
            source = _renamed(source.only(files), entry.name) if source else None
            plan.pending.append(Pending(entry, source))
        entries.append(entry)
        for key in keys:
            unclaimed.pop(key, None)

    number = max((entry.number for entry in entries), default=-1)
    for source in sources:
        sheet = source.table.sheet
        new = [file for file in source.table.files() if (file.location, sheet) in unclaimed]
        if new:
            number += 1
            entries.append(_new_entry(number, source, new))
            plan.pending.append(Pending(entries[-1], source.only(new)))
    plan.manifest.inputs = entries


def _survey(plan: Plan, find: FindSources) -> tuple[list[Source], Inventory]:
    """Find the inputs.

    Finished tables are not opened, so that a run costs little more than its new files. Other
    finished files are, since they tell how to read their neighbours. But if today's readers refuse
    one that earlier readers finished, it is no less finished, and all such files stay closed.
    """
    inputs = plan.manifest.inputs
    finished = [entry for entry in inputs if entry.state == "done"]
    older = [entry for entry in finished if entry.readers != READERS]
    done = _locations(finished)
    closed: set[str] = set()
    seen: list[File] = []

    def skip(file: File) -> bool:
        seen.append(file)
        is_table = file.suffix in set(formats.TABLES) - {".xlsx"}
        return file.location in (done if is_table else closed)

    def is_of_an_older_input(failure: TextrayError) -> bool:
        return any(str(failure).startswith((f"{e.name} ", f"{e.name}:")) for e in older)

    try:
        sources = find(skip, plan.failures.append)
        is_refused = any(map(is_of_an_older_input, plan.failures))
    except TextrayError as failure:
        if not is_of_an_older_input(failure):
            raise
        is_refused = True
    if is_refused:
        closed = _locations(older) - _locations(e for e in inputs if e.state != "done")
        plan.failures.clear()
        sources = find(skip, plan.failures.append)
    return sources, Inventory([*seen, *(f for source in sources for f in source.table.files())])


def _locations(entries: Iterable[ScoredFile]) -> set[str]:
    return {fingerprint.location for entry in entries for fingerprint in entry.files}


def _is_regrouped(entry: ScoredFile, source: Source) -> bool:
    """Whether files that were a text each are now tables, or the other way round."""
    was_folder = entry.name != entry.files[0].name
    return was_folder != isinstance(source.table, Documents)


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


def _read_footers(plan: Plan, written: dict[int, list[str]]) -> None:
    """Find the chunks of the unfinished inputs that are done already."""
    names = [name for each in plan.pending for name in written.get(each.entry.number, [])]
    footers = dict(zip(names, parts.read_footers(map(plan.output.path, names)), strict=True))
    for each in plan.pending:
        own = written.get(each.entry.number, [])
        each.parts = {part.chunk: part for name in own if (part := footers[name])}
        if len(each.parts) < len(own):  # format 1 does not say which records a part has
            plan.drop(own)
            plan.notes.append(restart_note(each.entry))
            each.parts = {}
        if not each.parts:
            each.entry.readers = READERS


def _choose_kept_columns(plan: Plan, health: Health) -> None:
    """Make the pending sources carry the kept columns, and find the parts that have others."""
    manifest = plan.manifest
    names = manifest.options["keep"]
    written = sorted(manifest.checksums)
    stored = manifest.kept if written else []
    if stored is None:
        stored = kept.columns_in_old_part(health.schemas[written[0]], names)
    manifest.kept = stored
    manifest.keeps_partitions |= not written

    opened = [each for each in plan.pending if each.source]
    if opened:
        sources, manifest.kept = kept.choose_columns(
            sources=[each.source for each in opened if each.source],
            names=names,
            stored=stored,
            part_files=list(map(plan.output.path, written)),
            with_partitions=manifest.keeps_partitions,
        )
        for each, source in zip(opened, sources, strict=True):
            each.source = source

    wanted = [(column.name, column.type) for column in manifest.kept]
    for name in written:
        if name in health.schemas:  # a run that was rewriting the parts may have been killed
            fields = list(health.schemas[name])[len(parts.OWN_COLUMNS) :]
            is_outdated = [(each.name, each.type) for each in fields] != wanted
        else:
            is_outdated = manifest.kept != stored
        if is_outdated:
            plan.outdated.append(name)
