"""A zip or tar as the folder that it holds.

A compressed tar can only be read from its start, so an archive is unpacked once, under
TEXTRAY_HOME. Its files keep names and locations such as `corpus.zip/train.csv`, wherever that is.
"""

import hashlib
import lzma
import os
import posixpath
import re
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

from textray.console import say
from textray.corpus.files import File
from textray.corpus.formats import binary
from textray.corpus.formats.documents import within
from textray.corpus.formats.table import seekable
from textray.errors import TextrayError, WriteFailure, require
from textray.jobs import home
from textray.storage import paths

SUFFIXES = (".zip", ".tar")
KEPT_SECONDS = 7 * 24 * 3600  # for which an unpacked copy stays after its last use
MOST_NESTED = 4  # archives within one another; a zip can hold itself

# Damage, and in a zip a password or a compression that Python lacks.
_UNREADABLE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, RuntimeError)


class _Member(NamedTuple):
    name: str
    size: int = 0
    content: IO[bytes] | None = None
    link: str = ""  # the member that it points to, from the top of the archive
    is_hard: bool = False


def unpacked(archive: File) -> File:
    """Return the folder that an archive holds. It is unpacked unless this version already is."""
    require(_depth(archive) < MOST_NESTED, f"{archive.name} is nested too deep. Unpack it.")
    copies = home() / "_unpacked"  # hidden, in case a DATA folder holds TEXTRAY_HOME
    place = _digest(archive.location)
    folder = copies / f"{place}-{_digest(_version(archive))}"
    try:
        if folder.is_dir():
            os.utime(folder)
        else:
            _sweep(copies, place)
            _unpack(archive, folder)
    except OSError as error:
        raise _cannot_write(archive, error) from error
    folder = folder.resolve()
    return replace(archive, path=folder, unpacked_from=(archive, folder))


def locate(name: str, location: str) -> File:
    """Return the file at a location, which may lead through archives. It may not exist."""
    file = File(name, paths.locate(location))
    if file.path.exists():
        return file
    for above in file.path.parents:
        if above.is_file():
            file = File(str(above), above)
            for part in location.removeprefix(f"{above}/").split("/"):
                if file.path.is_file() and binary.kind_of(file) in ("zip", "tar"):
                    file = unpacked(file)
                file = file.child(part)
            break
    return replace(file, name=name)


def is_unpacked_among(beside: Iterable[File], folder: File, members: Sequence[File]) -> bool:
    """Whether an archive's members also lie beside it, or in a folder beside it of its name.

    An archive of which only some do is refused: reading both would double those rows.
    """
    assert folder.unpacked_from
    archive, _ = folder.unpacked_from
    stem = re.sub(r"(\.tar)?\.\w+$", "", archive.path.name)
    by_path = {file.path: file for file in beside}
    copied = []
    for member in members:
        inner = within(folder, member)
        places = (archive.path.parent / inner, archive.path.parent / stem / inner)
        if any(place in by_path and _are_equal(member, by_path[place]) for place in places):
            copied.append(member)
    if 0 < len(copied) < len(members):
        raise TextrayError(
            f"{copied[0].name} also lies unpacked beside its archive, but not all of the archive "
            "does. Name either the archive or the unpacked files, or move one of them away."
        )
    return bool(copied)


def _are_equal(one: File, other: File) -> bool:
    if one.path.stat().st_size != other.path.stat().st_size:
        return False
    with one.open() as first, other.open() as second:
        while block := first.read(2**20):
            if block != second.read(2**20):
                return False
    return True


def _depth(file: File) -> int:
    return 1 + _depth(file.unpacked_from[0]) if file.unpacked_from else 0


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _version(archive: File) -> str:
    """Return a text that changes whenever the archive does."""
    path = archive.path
    if isinstance(path, Path):
        status = path.stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return str(path.fs.info(path.path)[paths.SERVICES[path.protocol].checksum])


def _sweep(copies: Path, place: str) -> None:
    """Remove the copies of an archive's earlier versions, and all that have long been unused."""
    for copy in copies.glob("*"):
        with suppress(FileNotFoundError):  # another job is sweeping too
            if time.time() - copy.stat().st_mtime > KEPT_SECONDS or (
                copy.name.startswith(place) and not copy.suffix
            ):
                # Half a copy must never stand under the name of a whole one.
                shutil.rmtree(copy.rename(copies / paths.draft_name()), ignore_errors=True)


def _unpack(archive: File, folder: Path) -> None:
    """Unpack into a draft, which takes the folder's name once it is whole."""
    say(f"Unpacking {archive.name} into {folder.parent}.")
    draft = folder.with_name(paths.draft_name())
    draft.mkdir(parents=True, mode=0o700)
    try:
        _write_members(archive, draft)
        draft.rename(folder)
    except _UNREADABLE as error:
        raise TextrayError(f"{archive.name} is damaged or cannot be read: {error}") from error
    except OSError:
        if not folder.is_dir():  # or else another job was quicker
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write_members(archive: File, folder: Path) -> None:
    members = _zip_members if binary.kind_of(archive) == "zip" else _tar_members
    links = []
    for member in members(archive):
        path = _inside(folder, member.name, archive, member)
        path.parent.mkdir(parents=True, exist_ok=True)
        require(not path.exists(), f"{archive.name} holds {member.name} twice. Unpack it yourself.")
        if member.is_hard:
            shutil.copyfile(_inside(folder, member.link, archive, member), path)
        elif member.content is None:
            links.append((path, _inside(folder, member.link, archive, member)))
        else:
            require(
                member.size < shutil.disk_usage(folder).free,
                f"There is no room to unpack {archive.name}. Set TEXTRAY_HOME to a larger disk.",
            )
            with path.open("xb") as copy:
                _copy(member.content, copy, archive)
    for path, target in links:  # last, so that nothing is written through a link
        path.symlink_to(os.path.relpath(target, path.parent))


def _copy(content: IO[bytes], copy: IO[bytes], archive: File) -> None:
    """Copy a member. A failure to read it is the archive's, and one to write it the disk's."""
    while True:
        try:
            block = content.read(2**20)
        except (OSError, EOFError) as error:
            raise TextrayError(f"{archive.name} is damaged or cannot be read: {error}") from error
        if not block:
            return
        copy.write(block)


def _inside(folder: Path, name: str, archive: File, member: _Member) -> Path:
    """Return the path of a member or of a link's target. Refuse one that leaves the folder."""
    plain = posixpath.normpath(name)
    require(
        plain.partition("/")[0] not in ("", ".."),
        f"{archive.name} holds {member.name}, which leads out of the archive. Unpack it yourself.",
    )
    return folder / plain


def _zip_members(archive: File) -> Iterator[_Member]:
    with seekable(archive) as stream, zipfile.ZipFile(stream) as opened:
        for entry in opened.infolist():
            name = entry.filename.replace("\\", "/").lstrip("/")  # Windows writes the first
            if not name or name.endswith("/"):
                continue
            with opened.open(entry) as content:
                if stat.S_ISLNK(entry.external_attr >> 16):
                    yield _symbolic_link(name, os.fsdecode(content.read(4096)))
                else:
                    yield _Member(name, entry.file_size, content)


def _tar_members(archive: File) -> Iterator[_Member]:
    with (
        archive.open() as stream,
        tarfile.open(fileobj=stream, mode="r|", errors="replace") as opened,
    ):
        for entry in opened:
            name = entry.name.lstrip("/")
            if entry.isfile():
                yield _Member(name, entry.size, opened.extractfile(entry))
            elif entry.issym():
                yield _symbolic_link(name, entry.linkname)
            elif entry.islnk():
                yield _Member(name, link=entry.linkname.lstrip("/"), is_hard=True)
        # tarfile takes a cut or a broken header for the end. The true end is all zeros.
        rest = opened.fileobj
        is_whole = rest.tell() == opened.offset + tarfile.BLOCKSIZE
        while is_whole and (block := rest.read(2**20)):
            is_whole = not block.strip(b"\0")
        require(is_whole, f"{archive.name} is damaged or cut off. Download it again.")


def _symbolic_link(name: str, target: str) -> _Member:
    return _Member(name, link=posixpath.join(posixpath.dirname(name), target))


def _cannot_write(archive: File, error: OSError) -> WriteFailure:
    return WriteFailure(
        f"Cannot unpack {archive.name} under {home()}: {error.strerror or error}. "
        "Mend that, or unpack it yourself."
    )
