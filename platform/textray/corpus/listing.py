"""Listing the files in a folder or under a glob, alike on a disk and in a bucket.

A bucket has keys and no folders, so a key may hold `//`, and `day1` may be an object and a prefix
at once. It is listed with one request for a thousand keys, however deep they lie.
"""

import errno
import fnmatch
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from textray.corpus import archives
from textray.corpus.files import File
from textray.corpus.left_out import LeftOut
from textray.errors import TextrayError
from textray.storage import paths
from textray.storage.paths import AnyPath

if TYPE_CHECKING:
    from upath import UPath

WILDCARD = re.compile(r"[*?\[]")
HIDDEN = "hidden files and folders"
_REPEATED = "links that loop or lead to a folder that is read already"

# A "link" leads to a folder, a "broken" one to nothing, and a "loop" to itself.
EntryKind = Literal["file", "folder", "link", "broken", "loop", "special"]


class Entry(NamedTuple):
    """One thing in a folder."""

    file: File
    kind: EntryKind

    @property
    def is_folder(self) -> bool:
        """Whether it is a folder, or a link to one."""
        return self.kind in ("folder", "link")


def is_hidden(name: str) -> bool:
    """Whether a name has the mark of macOS, Excel or Spark. `_key=value` is a partition."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


@dataclass
class Listing:
    """Lists folders, and notes what it leaves out."""

    left_out: LeftOut
    outside: AnyPath | None  # a folder that is never input
    walked: dict[str, File] = field(default_factory=dict)  # by the last `files`, by location
    _children: dict[str, list[Entry]] = field(default_factory=dict)
    _listed_deep: set[str] = field(default_factory=set)

    def at(self, file: File) -> list[Entry]:
        """Return what has exactly this name. In a bucket that may be a file and a folder."""
        is_file = file.path.is_file()
        if isinstance(file.path, Path):
            if is_file:
                return [Entry(file, "file")]
            return [Entry(file, "folder")] if file.path.is_dir() else []
        size = file.path.stat().st_size if is_file else 0
        if not self._list(file, deep=True):
            return [Entry(file, "file")] if is_file else []
        if not size:
            return [Entry(file, "folder")]
        file.path.fs.invalidate_cache()  # which now takes the object for a folder
        return [Entry(file, "file"), Entry(file, "folder")]

    def matches(self, top: File, pattern: Sequence[str]) -> list[Entry]:
        """Return what a pattern's parts match below a folder or an archive.

        A wildcard matches a hidden name only if its part of the pattern starts with the same mark.
        """
        if not pattern:
            return [Entry(top, "folder")]
        if top.suffix in archives.SUFFIXES and top.path.is_file():
            top = archives.unpacked(top)
        first, *rest = pattern
        if first == "**":
            folders = list(self._folders([Entry(top, "folder")]))
            return [entry for folder in folders for entry in self.matches(folder, rest)]

        found = []
        for entry in self._list(top, deep=False):
            name = entry.file.path.name
            if name != first and not fnmatch.fnmatchcase(name, first):
                continue
            is_named_archive = entry.file.suffix in archives.SUFFIXES and "." in first
            if is_hidden(name) and not is_hidden(first):
                self.left_out.pass_over([entry.file], HIDDEN)
            elif not rest:
                found.append(entry)
            elif (entry.is_folder and not self._leads_up(entry)) or is_named_archive:
                found += self.matches(entry.file, rest)
        return found

    def files(self, tops: Sequence[Entry]) -> list[File]:
        """Return the files that are among `tops` or below them, each once, in order of name."""
        self.walked = {}
        entries = [top for top in tops if not (top.is_folder or self.is_outside(top.file.path))]
        for folder in self._folders(top for top in tops if top.is_folder):
            self.walked[folder.location.rstrip("/")] = folder
            entries += self._visible(folder, folders=False)

        files = {}
        for file, kind in entries:
            if kind == "file":
                files[str(file.path)] = file
            elif kind == "broken":
                message = f"{file.name} is a link to nothing. Mend it, or remove it."
                self.left_out.refuse(file, TextrayError(message))
            else:
                self.left_out.pass_over([file], _REPEATED if kind == "loop" else "special files")
        return [files[path] for path in sorted(files, key=lambda path: path.split("/"))]

    def has(self, folder: AnyPath, name: str) -> bool:
        """Whether a folder holds a folder of this name. One that may not be listed holds none."""
        if not isinstance(folder, Path) and str(folder) in self._children:
            inner = (entry for entry in self._children[str(folder)] if entry.is_folder)
            return any(entry.file.path.name == name for entry in inner)
        try:
            return (folder / name).is_dir()
        except PermissionError:
            return False

    def is_outside(self, path: AnyPath) -> bool:
        """Whether a path lies in the folder that is never input."""
        return self.outside is not None and paths.is_within(path, self.outside)

    def _folders(self, tops: Iterable[Entry]) -> Iterator[File]:
        """Yield some folders and all that are visible below them, each once.

        Links come last, so that a folder with two names is known by its own.
        """
        real: deque[Entry] = deque()
        links: deque[Entry] = deque()
        seen = set()
        found = list(tops)
        while found or real or links:
            for entry in found:
                (links if entry.kind == "link" else real).append(entry)
            found = []
            entry = (real or links).popleft()
            location = entry.file.location
            if entry.kind == "link" and location in seen:
                self.left_out.pass_over([entry.file], _REPEATED)
            elif not (
                location in seen or self._leads_up(entry) or self.is_outside(entry.file.path)
            ):
                seen.add(location)
                found = self._visible(entry.file, folders=True)
                yield entry.file

    def _leads_up(self, entry: Entry) -> bool:
        """Whether an entry is a link to a folder above itself. If so, it is passed over."""
        path = entry.file.path
        leads_up = entry.kind == "link" and paths.is_within(path.parent, path)
        if leads_up:
            self.left_out.pass_over([entry.file], _REPEATED)
        return leads_up

    def _visible(self, folder: File, folders: bool) -> list[Entry]:
        """Return the subfolders of a folder, or all else in it, without the hidden ones."""
        visible = []
        for entry in self._list(folder, deep=True):
            if entry.is_folder != folders:
                continue
            if is_hidden(entry.file.path.name):
                self.left_out.pass_over([entry.file], HIDDEN)
            else:
                visible.append(entry)
        return visible

    def _list(self, folder: File, deep: bool) -> list[Entry]:
        """List a folder. With `deep`, a bucket is asked for all that lies below it at once."""
        key = str(folder.path)
        try:
            if isinstance(folder.path, Path):
                key = f"{folder.name}\0{key}"  # its children are named after it
                if key not in self._children:
                    self._children[key] = _on_disk(folder)
            elif key not in (self._listed_deep if deep else self._children):
                self._list_bucket(folder, folder.path, deep)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise TextrayError(f"{folder.name} cannot be listed: {error}") from error
        return self._children[key]

    def _list_bucket(self, folder: File, path: "UPath", deep: bool) -> None:
        prefix = f"{path.path.rstrip('/')}/"
        if deep:
            listed = list(path.fs.find(path.path, detail=True).values())
        else:
            listed = path.fs.ls(path.path, detail=True)
        sizes = {}
        for item in listed:
            if item["name"].startswith(prefix):
                name = item["name"].removeprefix(prefix)
                if item["type"] != "directory":
                    sizes[name] = item["size"]
                elif not deep:
                    sizes[f"{name.rstrip('/')}/"] = 0
        if "/" in sizes and not deep:  # only a deep listing shows what lies below `//`
            self._list_bucket(folder, path, deep=True)
        elif self._add_keys(folder, sizes, deep):
            path.fs.invalidate_cache()

    def _add_keys(self, folder: File, sizes: dict[str, int], deep: bool) -> bool:
        """Arrange keys as folders. Return whether there are any that fsspec's cache mistakes."""
        files = {}
        below: dict[str, dict[str, int]] = defaultdict(dict)
        for key, size in sizes.items():
            end = key.find("/", len(key) - len(key.lstrip("/")))  # a second slash joins the name
            if end >= 0:
                below[key[:end]][key[end + 1 :]] = size
            elif key.strip("/"):
                files[key] = size
        # An empty object with a folder's name only marks that folder.
        files = {name: size for name, size in files.items() if size or name not in below}
        is_odd = any(name in below or name[0] == "/" for name in files)

        entries = [Entry(folder.child(name), "file") for name in files]
        for name, keys in below.items():
            entries.append(Entry(folder.child(name), "folder"))
            if deep:
                is_odd |= self._add_keys(entries[-1].file, keys, deep) or name[0] == "/"
        self._children[str(folder.path)] = entries
        if deep:
            self._listed_deep.add(str(folder.path))
        return is_odd


def _on_disk(folder: File) -> list[Entry]:
    with os.scandir(str(folder.path)) as found:
        kinds = {item.name: _kind(item) for item in found}
    return [Entry(folder.child(name), kinds[name]) for name in sorted(kinds)]


def _kind(item: os.DirEntry[Any]) -> EntryKind:
    if item.is_symlink():
        try:
            item.stat()
        except OSError as error:
            return "loop" if error.errno == errno.ELOOP else "broken"
    if item.is_dir():
        return "link" if item.is_symlink() else "folder"
    return "file" if item.is_file() else "special"
