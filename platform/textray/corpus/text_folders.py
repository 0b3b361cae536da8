"""Whether a folder of text files has one text in each, and where its splits and classes are."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from textray.corpus import hive, roles
from textray.corpus.files import File
from textray.corpus.formats import binary
from textray.corpus.formats.documents import Documents, within
from textray.corpus.formats.plain import FastText, Lines, Snap
from textray.corpus.formats.table import Table, not_blank
from textray.corpus.left_out import LeftOut
from textray.corpus.split_names import split_of
from textray.errors import TextrayError, require

SAMPLE_FILES = 15  # that are opened to tell what a folder holds
TABLE_LINES = 10  # below which even columns may be chance
WHOLE_TEXTS = (*roles.PAGES, ".eml", ".text")  # the suffixes that no file of lines has
UNLABELLED = re.compile("unsup(ervised)?|unlabell?ed", re.I)
MESSAGE = re.compile(
    r"(From .*\n)?([\w-]+:.*\n([ \t].*\n)*)*?(From|Subject|Message-ID): ", re.I | re.ASCII
)
HEADER_BLOCK = re.compile(r"(From .*\n)?([\w-]+:.*\n([ \t].*\n)*){2,}\r?\n", re.ASCII)

BESIDE = "the files beside the class folders"
NO_CLASS = "the texts that are in no class"

Route = tuple[str, ...]  # the folders that lead from DATA down to a file
Labels = dict[Route, str | None]  # the class of each folder that holds texts


@dataclass(frozen=True)
class TextFolder:
    """A folder whose data is all in text files."""

    folder: File
    texts: Sequence[File]
    probe: Callable[[File], Sequence[Table]]
    left_out: LeftOut

    def labelled(self) -> list[Documents]:
        """Return a table for each split, or none if this is no folder per class."""
        by_route = self._by_route()
        routes = [route for route in by_route if route]
        has_loose_data = any(not roles.is_note(file) for file in by_route.get((), ()))
        if not routes or (len(routes) == 1 and has_loose_data):
            return []
        if self._holds_tables([file for route in routes for file in by_route[route]]):
            return []

        classes = {top: _classes(top, inside) for top, inside in _splits(routes).items()}
        if _are_splits(label or "" for label in classes.get((), {}).values()):
            return []  # train/1.txt and test/1.txt have no classes
        labelled = {route for labels in classes.values() for route in labels}
        for route, files in by_route.items():
            if route not in labelled:
                is_beside = any(each[: len(route)] == route for each in labelled)
                self.left_out.pass_over(files, BESIDE if is_beside else NO_CLASS)
        tables = []
        for top, labels in classes.items():
            files = [file for route in labels for file in by_route[route]]
            tables += self._tables(top, files, labels)
        return tables

    def to_score(self, as_trained: bool) -> list[Documents]:
        """Return tables of all the texts, or none if these are files of lines.

        `as_trained` says that the model was trained on a file for each text.
        """
        by_route = self._by_route()
        splits = _splits([route for route in by_route if route]).keys() - {()}
        above_splits = {split[:depth] for split in splits for depth in range(len(split))}
        above_any = {route[:depth] for route in by_route for depth in range(len(route))}
        beside = {
            file.path: file
            for route in above_any & by_route.keys()
            for file in by_route[route]
            if route in above_splits or roles.is_note(file)
        }
        texts = [file for file in self.texts if file.path not in beside]
        if not (as_trained or self._are_whole_texts(texts)) or self._holds_tables(texts):
            return []

        self.left_out.pass_over(beside.values(), BESIDE)
        groups = defaultdict(list)
        for file in texts:
            # Stored scores know `train` and `test` as inputs of their own, and all else as one.
            first = self._route(file)[:1]
            groups[first if first in splits and first[0].isalpha() else ()].append(file)
        return [table for top, files in groups.items() for table in self._tables(top, files, {})]

    def _route(self, file: File) -> Route:
        return tuple(re.findall("(/*[^/]+)/", within(self.folder, file)))

    def _by_route(self) -> dict[Route, list[File]]:
        by_route = defaultdict(list)
        for file in self.texts:
            by_route[self._route(file)].append(file)
        return dict(by_route)

    def _tables(self, top: Route, files: list[File], labels: Labels) -> list[Documents]:
        """Return the table of some files in a folder, or one for each partition that they have."""
        folder = self.folder.child("/".join(top)) if top else self.folder
        by_subfolder = {"/".join(route[len(top) :]): label for route, label in labels.items()}
        by_partition = defaultdict(list)
        for file in sorted(files, key=lambda file: str(file.path).split("/")):
            by_partition[tuple(hive.partition_of(file).items())].append(within(folder, file))
        return [
            Documents(folder, members=tuple(members), labels=by_subfolder, partition=dict(columns))
            for columns, members in by_partition.items()
        ]

    def _holds_tables(self, texts: Sequence[File]) -> bool:
        """Whether most files of a sample hold many records. One file's first lines may mislead."""
        return _most(self._is_table, [file for file in texts if not roles.is_never_data(file)])

    def _is_table(self, file: File) -> bool:
        if file.suffix in WHOLE_TEXTS:
            return False
        try:
            table, *_ = self.probe(file)
        except TextrayError:
            return False
        if type(table) is Lines:
            return False
        if isinstance(table, FastText | Snap) or table.format.startswith("JSON"):
            return True
        if binary.kind_of(file) != "text":
            return True
        lines = list(not_blank(file.head().split("\n")))
        has_header = len(lines) > 1 and all(name in lines[0] for name in table.names)
        return (has_header or len(lines) >= TABLE_LINES) and not _is_message(file)

    def _are_whole_texts(self, texts: Sequence[File]) -> bool:
        """Whether files are plainly one text each, even to a model that was trained on tables."""
        texts = [file for file in texts if not roles.is_never_data(file)]
        others = [file for file in texts if file.suffix not in WHOLE_TEXTS]
        if not others:
            return bool(texts)
        if not any(map(self._route, others)):
            # A folder with no subfolders usually holds files of lines, so this asks for more proof.
            return _most(_is_message_with_headers, others)
        if _most(_is_message, others) or all(map(_is_one_line, others)):
            return True
        require(
            not _most(_has_paragraphs, others) or self._holds_tables(others),
            f"{self.folder.name} holds files of paragraphs, such as {others[0].name}. Each file "
            "could be one text, or each line, and the model was not trained on a file for each "
            f"text. To score each line, name them as '{self.folder.name}/**'. To score each file, "
            "give them the suffix .text.",
        )
        return False


def _splits(routes: list[Route]) -> dict[Route, list[Route]]:
    """Group the folders that hold texts by split. With no splits, all are under the empty route."""
    above_classes = _by_split(routes, lambda route: route[:-1])
    in_splits = {route for inside in above_classes.values() for route in inside}
    names = [split[-1] for split in above_classes]
    # A class with subfolders may be called `development`, so one such name is not enough.
    is_mostly_train = "train" in map(split_of, names) and 2 * len(in_splits) > len(routes)
    if is_mostly_train or _are_splits(names) or len(in_splits) == len(routes):
        # A folder of another name beside the splits is data too, if it has the same classes.
        parents = {split[:-1] for split in above_classes}
        classes = {route[-1] for route in in_splits}
        for route in routes:
            if route[:-2] in parents and route[-1] in classes and route not in in_splits:
                above_classes.setdefault(route[:-1], []).append(route)
        return above_classes
    below_classes = _by_split(routes, lambda route: route)
    if len(below_classes) == len(routes) and len({route[:-1] for route in routes}) > 1:
        return below_classes
    return {(): routes}


def _by_split(routes: list[Route], part: Callable[[Route], Route]) -> dict[Route, list[Route]]:
    """Group routes by the folder that is named as a split, within some `part` of each.

    That is the outermost one that does not hold them all, or else the innermost.
    """
    levels = zip(*routes, strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    groups = defaultdict(list)
    for route in routes:
        depths = [depth for depth, name in enumerate(part(route), 1) if split_of(name)]
        if depths:
            depth = next((depth for depth in depths if depth > shared), depths[-1])
            groups[route[:depth]].append(route)
    return dict(groups)


def _are_splits(names: Iterable[str]) -> bool:
    """Whether these are the names of a training split and of others, and nothing else."""
    splits = set(map(split_of, set(names)))
    return "train" in splits and len(splits) > 1 and None not in splits


def _classes(top: Route, routes: list[Route]) -> Labels:
    """Return the label of each folder in a split that has one, looking through wrapper folders."""
    if routes == [top]:  # the split lies within its class
        return {top: hive.value_of(top[-2].lstrip("/"))}
    depth = len(top)
    for deeper in range(depth, max(map(len, routes))):
        if len({route[deeper] for route in routes if len(route) > deeper}) > 1:
            depth = deeper
            break
    return {
        route: hive.value_of(route[depth].lstrip("/"))
        for route in routes
        if len(route) > depth and not UNLABELLED.fullmatch(route[depth])
    }


def _most(holds: Callable[[File], bool], files: Sequence[File]) -> bool:
    """Whether something holds for most of an even sample of files."""
    sample = files[:: max(1, len(files) // SAMPLE_FILES)]
    return 2 * sum(map(holds, sample)) > len(sample)


def _is_message(file: File) -> bool:
    return _starts_as_message(file.head())


def _is_message_with_headers(file: File) -> bool:
    """Whether a file is an e-mail with two header lines or more, and then a blank one."""
    head = file.head()
    return _starts_as_message(head) and bool(HEADER_BLOCK.match(head))


def _starts_as_message(head: str) -> bool:
    """Whether a text starts as an e-mail does, and does not hold one in each line."""
    starts = [line.partition(":")[0] for line in not_blank(head.split("\n")[:TABLE_LINES])]
    return bool(MESSAGE.match(head)) and (len(starts) == 1 or len(set(starts)) > 1)


def _is_one_line(file: File) -> bool:
    head = file.head()
    return "\n" not in head.rstrip() and len(head) < 2**15  # a longer head may have been cut


def _has_paragraphs(file: File) -> bool:
    lines = file.head().strip().split("\n")
    return 5 * (len(lines) - len(list(not_blank(lines)))) >= len(lines) > 1
