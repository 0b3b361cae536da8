"""The split that a table's place gives it: its own name, and its folders' within the DATA argument.

Folders above all the arguments say nothing, so a corpus reads the same wherever it lies.
"""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from pathlib import PurePosixPath

from textray.corpus.formats.table import Table
from textray.corpus.split_names import SplitName, split_of

Parts = tuple[str, ...]  # of a path
BySplit = dict[SplitName | None, list[Table]]  # under None, those that no name gives a split


class Layout:
    """Where tables lie within the DATA arguments that named them."""

    def __init__(self, data: Sequence[str]) -> None:
        named = {_parts(os.path.expanduser(argument)) for argument in data}  # noqa: PTH111
        self._roots = named | set(map(_before_wildcards, named))

    def by_argument(self, tables: Sequence[Table]) -> list[list[Table]]:
        """Group tables by the file or folder that was named, or in which a glob starts."""
        groups: defaultdict[Parts, list[Table]] = defaultdict(list)
        for table in tables:
            groups[self._root_of(_parts(table.file.name))].append(table)
        return list(groups.values())

    def by_split(self, tables: Sequence[Table]) -> BySplit:
        """Group tables by their split.

        `test` or `dev` may be a word of an ordinary name. So it counts only as a name by itself,
        or where another split is named too.
        """
        names = _deciding_names([self._from_root(table) for table in tables])
        if not any(names):
            names = _names_above(tables)
        splits = {name: split_of(name) for name in set(names) - {""}}
        if len(set(splits.values())) == 1:
            splits = {n: s for n, s in splits.items() if s == "train" or _is_only_a_split(n)}
        groups: BySplit = {"train": [], None: [], "validation": [], "test": []}
        for table, name in zip(tables, names, strict=True):
            groups[splits.get(name)].append(table)
        return groups

    def _from_root(self, table: Table) -> Parts:
        """Return a table's path, from the last name of its argument on."""
        path = _parts(table.file.name)
        return path[max(len(self._root_of(path)) - 1, 0) :]

    def _root_of(self, path: Parts) -> Parts:
        starts = (path[:end] for end in range(len(path), 0, -1))
        return next((start for start in starts if start in self._roots), ())


def file_name(table: Table) -> str:
    """Return the last part of a table's name: that of its file, its folder or its sheet."""
    return PurePosixPath(table.file.name).name


def _deciding_names(paths: Sequence[Parts]) -> list[str]:
    """Return the outermost name on each path that gives a split, or "" if none does.

    A folder gives none if it holds all the paths, or two splits.
    """
    folders_by_depth = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders_by_depth)))
    split_named = cache(split_of)  # the folders' names repeat
    inside: defaultdict[Parts, set[SplitName]] = defaultdict(set)
    for path in paths:
        for depth in range(shared + 1, len(path)):
            inside[path[:depth]].update(filter(None, map(split_named, path[depth:])))

    def deciding(path: Parts) -> str:
        for depth in range(shared, len(path)):
            if split_named(path[depth]) and len(inside[path[: depth + 1]]) < 2:
                return path[depth]
        return ""

    return list(map(deciding, paths))


def _names_above(tables: Sequence[Table]) -> list[str]:
    """Return the split folders of files that were named one by one, as a shell expands a glob.

    They count only if every file lies in one, and one of them is for training.
    """
    names = _deciding_names([_parts(table.file.name) for table in tables])
    if all(names) and "train" in map(split_of, set(names)):
        return names
    return [""] * len(tables)


def _is_only_a_split(name: str) -> bool:
    """Whether a name is a split's word alone, but for numbers and suffixes: `test-001.csv`."""
    word = re.match(r"([a-z]+)([-_]?\d|\.|$)", name.lower())
    return bool(word and split_of(word[1]))


def _before_wildcards(path: Parts) -> Parts:
    return tuple(takewhile(lambda name: not glob.has_magic(name), path))


def _parts(name: str) -> Parts:
    return PurePosixPath(name).parts
