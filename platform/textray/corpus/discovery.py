"""From DATA arguments (files, folders, globs and corpus names) to the tables that they name.

Whatever could be data is read or refused, and whatever else is passed over is counted.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from textray.console import say
from textray.corpus import archives, formats, hive, hub, roles
from textray.corpus.columns import Hints
from textray.corpus.files import File
from textray.corpus.formats import binary
from textray.corpus.formats.documents import Documents
from textray.corpus.formats.plain import Lines
from textray.corpus.formats.table import Table
from textray.corpus.lakes import Lakes
from textray.corpus.left_out import LeftOut
from textray.corpus.listing import HIDDEN, WILDCARD, Entry, Listing
from textray.corpus.roles import Role
from textray.corpus.text_folders import TextFolder
from textray.errors import OnFailure, TextrayError, require, suggest
from textray.storage import paths
from textray.storage.paths import STARTED, AnyPath, has_format_version

# The names in a folder of scores, and in a prepared corpus.
SUCCESS = "_SUCCESS"
PARTS = r"part-(\d{5,})-(\d{6,})\.parquet"
MANIFEST = "manifest.json"
SHARDS = r"(train|validation|test)-\d{5}\.parquet"

# What Spark and Delta leave among their files. A shell's `*` names these too.
JOB_FILES = re.compile(
    r"(^|/)_(temporary|SUCCESS|delta_log|change_data|spark_metadata|(common_)?metadata$|"
    r"(started|committed)_\w+)(/|$)"
)
NOT_DATA = "the files that are not data"

# Whether the job can do without opening a file.
Skip = Callable[[File], bool]


class Skipped(Table):
    """A file that the job has no need to open."""


@dataclass(frozen=True)
class TableFinder:
    """Finds the tables that DATA arguments name, and tells the format of each."""

    encoding: str | None
    hints: Hints
    splits: Sequence[str]  # of a public corpus
    documents: bool  # whether the model was trained on a file for each text
    scoring: bool  # whether every text is wanted, with a label or without
    outside: AnyPath | None  # a folder that is never input
    on_failure: OnFailure
    skip: Skip | None
    _left_out: LeftOut = field(default_factory=LeftOut, init=False)

    def tables(self, data: Sequence[str]) -> list[Table]:
        """Return the tables, each once however often it is named."""
        require(data, "Name at least one data file.")
        wanted = [each for each in data if WILDCARD.search(each) or not JOB_FILES.search(each)]
        wanted = wanted or list(data)
        unwanted = [paths.locate(each) for each in sorted(set(data) - set(wanted))]
        self._left_out.pass_over(map(self._file, unwanted), HIDDEN)

        tables = _each_once(table for argument in wanted for table in self._named(argument))
        if not (tables or self._left_out.has_refusals) and (passed := self._left_out.describe()):
            raise TextrayError("\n".join([f"{data[0]} holds no file that textray reads.", *passed]))
        self._left_out.report((file for each in tables for file in each.files()), self.on_failure)
        return tables

    @cached_property
    def _listing(self) -> Listing:
        return Listing(self._left_out, self.outside)

    @cached_property
    def _lakes(self) -> Lakes:
        return Lakes(self._listing)

    def _named(self, argument: str) -> Sequence[Table]:
        path = paths.locate(argument, listed_once=True)
        if self._listing.is_outside(path):  # as a shell's `dumps/*` names it, once it is there
            return []
        tops = self._listing.at(self._file(path))
        if not tops and argument in hub.CORPORA:
            return hub.fetch(argument, self.splits)
        if not tops:
            folder, pattern = _as_pattern(path)
            tops = self._listing.matches(self._file(folder), pattern)
            if not tops:
                raise self._not_found(argument, path)
            if any(map(WILDCARD.search, pattern)):
                spelt = PurePosixPath(pattern[-1]).suffix.lower()
                return self._found(argument, self._listing.files(tops), spelt=spelt or None)
        return [table for top in tops for table in self._in_entry(top)]

    def _in_entry(self, top: Entry) -> Sequence[Table]:
        """Return the tables of a folder or a file that the user named."""
        files = self._listing.files([top])
        if top.is_folder:
            return self._found(top.file.name, files, folder=top.file)
        live, others = self._lakes.separate(files)
        tables: list[Table] = [*live]
        for file in _without_own_results(others, has_other_data=False):
            try:
                is_told = file.suffix in formats.TABLES
                if not is_told and binary.kind_of(file) in ("zip", "tar"):
                    tables += self._in_entry(Entry(archives.unpacked(file), "folder"))
                else:
                    tables += self._probe([file])
            except TextrayError as failure:
                self._left_out.refuse(file, failure)
        return tables

    def _found(
        self, name: str, files: list[File], folder: File | None = None, spelt: str | None = None
    ) -> Sequence[Table]:
        """Return the tables among the files of a folder or a glob, of which there must be some."""
        tables = self._in_files(files, folder, spelt)
        passed = self._left_out.describe()
        require(
            tables or self._left_out.has_refusals or self._are_dead(files),
            "\n".join([f"{name} holds no file that textray reads.", *passed]),
        )
        return tables

    def _are_dead(self, files: list[File]) -> bool:
        """Whether files are all a Delta table's. A shell's `*` also names emptied partitions."""
        return bool(files) and not self._lakes.separate(files)[1]

    def _in_files(self, files: list[File], folder: File | None, spelt: str | None) -> list[Table]:
        """Return the tables among some files. `spelt` is a suffix that the user asked for."""
        live, files = self._lakes.separate(files)
        by_role: dict[Role, list[File]] = defaultdict(list)
        for file in _without_own_results(files, has_other_data=bool(live)):
            by_role[self._role(file, spelt)].append(file)
        self._left_out.pass_over(by_role["other"], NOT_DATA)
        for file in by_role["unread"]:
            self._left_out.refuse(file, binary.refusal(file))
        packed = [table for file in by_role["archive"] for table in self._in_archive(file, files)]

        order = {file.path: number for number, file in enumerate(files)}
        texts = sorted(by_role["text"] + by_role["page"], key=lambda file: order[file.path])
        if folder and texts and not (live or by_role["table"]):
            found = TextFolder(folder, texts, self._probe_one, self._left_out)
            if documents := found.to_score(self.documents) if self.scoring else found.labelled():
                return [*documents, *packed]

        if self.documents:
            by_role["text"] += by_role.pop("page")
        notes = [file for file in by_role["text"] if roles.is_never_data(file)]
        self._left_out.pass_over(by_role["page"] + notes, NOT_DATA)
        data = by_role["table"] + [f for f in by_role["text"] if not roles.is_never_data(f)]
        tables = self._probe(sorted(data, key=lambda file: order[file.path]))
        return self._without_stray_text([*live, *tables, *packed], spelt)

    def _role(self, file: File, spelt: str | None) -> Role:
        try:
            role = roles.role_of(file)
        except TextrayError as failure:
            self._left_out.refuse(file, failure)
            return "other"
        is_asked_for = file.suffix == spelt and file.suffix not in formats.TABLES
        return "text" if is_asked_for and role in ("page", "other") else role

    def _in_archive(self, archive: File, beside: list[File]) -> list[Table]:
        """Return the tables of an archive that was found, unless it was unpacked in its folder."""
        try:
            folder = archives.unpacked(archive)
            members = self._listing.files([Entry(folder, "folder")])
            data = [file for file in members if not roles.is_note(file)]
            if archives.is_unpacked_among(beside, folder, data):
                self._left_out.pass_over([archive], "the archives that are unpacked already")
                return []
            return self._in_files(members, folder, spelt=None)
        except TextrayError as failure:
            self._left_out.refuse(archive, failure)
            return []

    def _without_stray_text(self, tables: list[Table], spelt: str | None) -> list[Table]:
        """Leave out plain text that is unlike the data beside it.

        It has no labels to train on. To `score` it could be a part of the dump, and is refused.
        """
        plain = [table for table in tables if type(table) is Lines and table.names]
        others = [table for table in tables if type(table) is not Lines]
        usual = {table.file.suffix for table in others}
        if not usual:
            usual = {table.file.suffix for table in plain} & set(formats.TEXTS)
        left_out = set()
        for file in (table.file for table in plain):
            is_stray = bool(usual) and file.suffix not in {*usual, spelt}
            if others and (roles.is_note(file) or not self.scoring):
                self._left_out.pass_over([file], "the plain text beside other data")
            elif is_stray:
                message = (
                    f"{file.name} is plain text beside data of another kind, so it could be a "
                    "note or a part of the data. To read its lines, name it as well. To leave it "
                    "out, move it away or name the data with a glob."
                )
                self._left_out.refuse(file, TextrayError(message))
            else:
                continue
            left_out.add(file.path)
        return [table for table in tables if table.file.path not in left_out]

    def _probe(self, files: Iterable[File]) -> list[Table]:
        tables: list[Table] = []
        for file in files:
            try:
                if self.skip and self.skip(file):
                    tables.append(Skipped(file))
                elif partition := hive.partition_of(file):
                    tables += [replace(each, partition=partition) for each in self._probe_one(file)]
                else:
                    tables += self._probe_one(file)
            except TextrayError as failure:
                self._left_out.refuse(file, failure)
        return tables

    def _probe_one(self, file: File) -> Sequence[Table]:
        return formats.probe(file, self.hints)

    def _not_found(self, argument: str, path: AnyPath) -> TextrayError:
        beside = sorted(paths.names_in(path.parent))
        beside = [name for name in beside if _may_be_data(self._file(path.parent / name))][:10]
        corpora = [name for name in hub.CORPORA if name[:2] == argument[:2]]
        hint = suggest(path.name, beside + corpora)
        return TextrayError(f"No such file: {argument}. {hint}".strip())

    def _file(self, path: AnyPath) -> File:
        return File(str(path), path.absolute(), self.encoding)


def _as_pattern(path: AnyPath) -> tuple[AnyPath, list[str]]:
    """Cut a path into the deepest folder or archive that it names outright, and the rest."""
    pattern = [path.name]
    for above in path.parents:
        is_last = above.parent == above
        if is_last or (
            (isinstance(above, Path) or not WILDCARD.search(str(above))) and above.exists()
        ):
            return above, pattern
        pattern.insert(0, above.name)
    return path, []


def _each_once(tables: Iterable[Table]) -> list[Table]:
    """Leave out the tables, and the texts of a folder, that an earlier table has."""
    seen: set[tuple[str, str]] = set()
    distinct: list[Table] = []
    for table in tables:
        if isinstance(table, Documents):
            top = table.file.location
            keys = {member: (f"{top}/{member}", "") for member in table.members}
            members = tuple(member for member, key in keys.items() if key not in seen)
            seen.update(keys.values())
            if members:
                distinct.append(replace(table, members=members))
        elif (identity := table.identity) not in seen:
            seen.add(identity)
            distinct.append(table)
    return distinct


def _without_own_results(files: list[File], has_other_data: bool) -> list[File]:
    """Leave out the scores and shards that textray wrote among the data.

    If there is no other data they are the input, and must then be whole.
    """
    ours = {
        folder
        for folder in _possible_result_folders(files)
        if _is_whole(folder) or _is_begun(folder)
    }
    others = [file for file in files if file.path.parent not in ours]
    if ours and not (has_other_data or any(map(_may_be_data, others))):
        for folder in ours:
            require(
                _is_whole(folder),
                f"{folder} is half written: its job is running, or did not finish. "
                "Run that job's command again.",
            )
        return files
    for folder in sorted(ours, key=str):
        say(f"Passing over textray's own results in {folder}.")
    return others


def _possible_result_folders(files: Iterable[File]) -> set[AnyPath]:
    return {file.path.parent for file in files if re.fullmatch(f"{PARTS}|{SHARDS}", file.path.name)}


def _is_whole(folder: AnyPath) -> bool:
    return has_format_version(folder / SUCCESS) or has_format_version(folder / MANIFEST)


def _is_begun(folder: AnyPath) -> bool:
    return (folder / STARTED).exists()


def _may_be_data(file: File) -> bool:
    is_text = file.suffix in formats.TEXTS and not roles.is_never_data(file)
    return is_text or file.suffix in (*formats.TABLES, *archives.SUFFIXES)
