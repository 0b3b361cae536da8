"""From DATA arguments (files, folders, globs and corpus names) to the tables that they name."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from textray.console import say
from textray.corpus import formats, hub
from textray.corpus.columns import Hints
from textray.corpus.files import COMPRESSIONS, File
from textray.corpus.formats.documents import Documents, is_document, walk
from textray.corpus.formats.plain import Lines
from textray.corpus.formats.table import Table
from textray.errors import OnFailure, TextrayError, require, suggest
from textray.storage import paths
from textray.storage.paths import STARTED, AnyPath, has_format_version

# The names in a folder of scores, and in a prepared corpus.
SUCCESS = "_SUCCESS"
PARTS = r"part-(\d{5,})-(\d{6,})\.parquet"
MANIFEST = "manifest.json"
SHARDS = r"(train|validation|test)-\d{5}\.parquet"

UNREAD_DATA = (".zip", ".xls", ".ods")
NOTES = ("readme", "license", "licence", "classes")  # never data, unless named

# Whether the job can do without opening a file.
Skip = Callable[[File], bool]


class Skipped(Table):
    """A file that the job has no need to open."""


@dataclass(frozen=True)
class TableFinder:
    """Finds the tables that DATA arguments name, and tells the format of each."""

    encoding: str | None
    text_names: Hints
    splits: Sequence[str]  # of a public corpus
    documents: bool  # whether a folder's own text files are each one text
    outside: AnyPath | None  # a folder that is never input
    on_failure: OnFailure
    skip: Skip | None

    def tables(self, data: Sequence[str]) -> list[Table]:
        """Return the tables, each once however often it is named."""
        require(data, "Name at least one data file.")
        found: dict[tuple[str, str], Table] = {}
        for argument in data:
            for table in self._named(argument):
                found.setdefault(table.identity, table)
        return list(found.values())

    def _named(self, argument: str) -> Sequence[Table]:
        path = paths.locate(argument, listed_once=True)
        if self._is_outside(path):  # as a shell's `dumps/*` names it, once it is there
            return []
        if path.is_dir():
            return self._in_folder(self._file(path), self._files([path]))
        if path.is_file():
            require(
                self._file(path).suffix in formats.TABLES + formats.TEXTS,
                f"{argument} is not named as a format that textray reads: "
                f"{', '.join(formats.TABLES)} or .txt, plain or as {', '.join(COMPRESSIONS)}.",
            )
            return self._probe(self._files([path]))
        if argument in hub.CORPORA:
            return hub.fetch(argument, self.splits)

        files = self._files(paths.matches(path))
        if not any(map(_may_be_data, files)):
            beside = sorted(paths.names_in(path.parent))
            beside = [name for name in beside if _may_be_data(self._file(path.parent / name))][:10]
            corpora = [name for name in hub.CORPORA if name[:2] == argument[:2]]
            hint = suggest(path.name, beside + corpora)
            raise TextrayError(f"No such file: {argument}. {hint}".strip())
        return self._in_files(files)

    def _in_folder(self, folder: File, files: list[File]) -> Sequence[Table]:
        nested = [file for file in files if file.path.parent != folder.path]
        texts = [file for file in nested if is_document(file)]
        if not texts and self.documents:
            texts = files
        if texts and not any(file.suffix in formats.TABLES for file in files):
            [first] = formats.probe(texts[0], self.text_names)
            if type(first) is Lines:
                return _documents(folder, nested=texts[0].path.parent != folder.path)
        require(any(map(_may_be_data, files)), f"{folder.name} holds no file that textray reads.")
        return self._in_files(files)

    def _in_files(self, files: Iterable[File]) -> Sequence[Table]:
        """Return the tables in some files. Plain text beside other data is taken for a note."""
        tables = self._probe(filter(_may_be_data, files))
        plain = [table for table in tables if type(table) is Lines and table.names]
        others = [table for table in tables if type(table) is not Lines]
        if plain and others:
            more = f" and {len(plain) - 1:,} more" if len(plain) > 1 else ""
            say(f"Passing over the plain text in {plain[0].file.name}{more}. Name it to read it.")
        return others or tables

    def _probe(self, files: Iterable[File]) -> list[Table]:
        tables: list[Table] = []
        for file in files:
            try:
                if self.skip and self.skip(file):
                    tables.append(Skipped(file))
                else:
                    tables += formats.probe(file, self.text_names)
            except TextrayError as failure:
                self.on_failure(failure)
        return tables

    def _files(self, tops: Iterable[AnyPath]) -> list[File]:
        files = [file for top in tops for file in self._walk(self._file(top))]
        return _without_own_results(files)

    def _walk(self, top: File) -> Iterator[File]:
        for file in walk(top):
            if self._is_outside(file.path):
                continue
            require(  # passing over a picture is right, but not over a part of the corpus
                file.suffix not in UNREAD_DATA,
                f"{file.name} is in a format that textray does not read. "
                "Convert it, or move it away.",
            )
            yield file

    def _is_outside(self, path: AnyPath) -> bool:
        return self.outside is not None and paths.is_within(path, self.outside)

    def _file(self, path: AnyPath) -> File:
        return File(str(path), path.absolute(), self.encoding)


def _without_own_results(files: list[File]) -> list[File]:
    """Leave out the scores and shards that textray wrote among the data.

    If there is no other data they are the input, and must then be whole.
    """
    ours = {
        folder
        for folder in _possible_result_folders(files)
        if _is_whole(folder) or _is_begun(folder)
    }
    others = [file for file in files if file.path.parent not in ours]
    if not any(map(_may_be_data, others)):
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
    is_note = file.path.name.lower().partition(".")[0] in NOTES
    return file.suffix in formats.TABLES or (file.suffix in formats.TEXTS and not is_note)


def _documents(folder: File, nested: bool) -> list[Table]:
    """Read a folder as one text in each file.

    `train` and `test` are no classes, but splits with classes of their own.
    """
    splits = [
        split
        for split in folder.children()
        if split.path.name.lower() in ("train", "val", "valid", "validation", "dev", "test")
        and split.path.is_dir()
        and any(file.path.parent != split.path for file in walk(split))
    ]
    if any(split.path.name.lower() == "train" for split in splits):
        return [Documents(split) for split in splits]
    return [Documents(folder, nested=nested)]
