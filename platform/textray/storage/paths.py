"""Paths on a disk or in a bucket, and what all stored formats share.

Both kinds of path have pathlib's interface. Every stored format has a version, and its files appear
whole or not at all.
"""

import glob
import io
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from textray.errors import TextrayError, WriteFailure, require, require_extra

if TYPE_CHECKING:
    from upath import UPath

type AnyPath = Path | UPath

STARTED = "_STARTED"  # marks a folder whose job is running, or did not finish
DRAFT = r"\.[0-9a-f]{32}\.draft"  # the pattern of `draft_name`
REQUESTS = 16  # that are sent to a bucket at a time
MAX_HEADER = 100_000_000  # bytes; safetensors' own limit


class Service(NamedTuple):
    """What textray needs to know of one kind of bucket."""

    extra: str
    module: str
    checksum: str  # the key of a listing under which it tells a file's content


SERVICES = {
    "s3": Service("s3", "s3fs", "ETag"),
    "gs": Service("gs", "gcsfs", "crc32c"),
    "hf": Service("hub", "huggingface_hub", "blob_id"),
}


def is_uri(name: str) -> bool:
    """Whether a name is a URI, or one that lost a slash to `pathlib`.

    The second kind must not become a local folder.
    """
    return bool(re.match(rf"[\w+.-]+://|({'|'.join(SERVICES)}):/", name))


def check_uri(uri: str) -> None:
    """Refuse a URI with an unknown scheme, no bucket, or credentials.

    No message repeats the URI, which may hold a password.
    """
    scheme, _, rest = uri.partition("://")
    bucket, _, key = rest.partition("/")
    require(
        scheme in SERVICES and bucket,
        "A URI must start with s3://, gs:// or hf://, and a bucket. In Python, give it as a str.",
    )
    require(
        not re.search(r"[@?:]", bucket) and not re.search(r"\?\w[\w-]*=", key),
        "A URI cannot hold credentials or options, since it is logged and stored. "
        "Set them in the environment, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL.",
    )


def locate(name: str, listed_once: bool = False) -> AnyPath:
    """Turn a name into a path, and check that its bucket, if any, can be reached.

    With `listed_once`, a bucket's listing answers all later questions about its files.
    """
    if not is_uri(name):
        return Path(name).expanduser()
    check_uri(name)
    scheme = name.partition(":")[0]
    require_extra(SERVICES[scheme].extra, f"{scheme}://", SERVICES[scheme].module)
    from upath import UPath

    path = UPath(name, use_listings_cache=listed_once)
    try:
        path.fs.invalidate_cache()
        path.fs.exists(path.path)
    except Exception as error:  # the clients' errors have no base in common
        raise TextrayError(
            f"Cannot reach {name}: {error}\nCheck this machine's credentials and network."
        ) from error
    return path


def absolute(name: str) -> str:
    """Make a name independent of the working directory, if it names something on this disk."""
    if is_uri(name):
        return name
    path = Path(name).expanduser()
    return str(path.absolute()) if matches(path) else name


def matches(pattern: AnyPath) -> list[AnyPath]:
    """List the paths that a glob matches, sorted. On a disk, a path that exists is no glob."""
    if not isinstance(pattern, Path):
        return [pattern.with_segments(path) for path in sorted(pattern.fs.glob(pattern.path))]
    if pattern.exists():
        return [pattern]
    return [*sorted(map(Path, glob.glob(str(pattern), recursive=True)))]  # noqa: PTH207


def names_in(folder: AnyPath) -> set[str]:
    """Return the names in a folder, or none if there is no such folder."""
    try:
        return {child.name for child in folder.iterdir()}
    except (FileNotFoundError, NotADirectoryError):
        return set()


def is_within(path: AnyPath, folder: AnyPath) -> bool:
    """Whether a path is the folder, or lies anywhere under it."""
    return f"{path.resolve()}/".startswith(f"{str(folder.resolve()).rstrip('/')}/")


def remove(file: AnyPath) -> None:
    """Remove a file, if it is there."""
    with suppress(FileNotFoundError):
        if isinstance(file, Path):
            file.unlink()
        else:
            file.fs.rm_file(file.path)  # `unlink` would take the name for a glob


def remove_folder(folder: AnyPath) -> None:
    """Remove a folder and all that it holds, if it is there."""
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
    else:
        for path in folder.fs.find(folder.path):
            folder.fs.rm_file(path)


def draft_name() -> str:
    """Return a fresh name for a file that is being written. Parquet readers pass over it."""
    return f".{uuid.uuid4().hex}.draft"


@contextmanager
def atomically(path: AnyPath, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a stream that becomes `path` on success. If `durable`, that outlasts a power cut."""
    with _naming_failure(path):
        if isinstance(path, Path):
            with _renamed_to(path, durable) as stream:
                yield stream
        else:
            buffer = io.BytesIO()
            yield buffer
            path.fs.pipe_file(path.path, buffer.getvalue())


def copy(file: AnyPath, target: AnyPath) -> None:
    """Copy a file within one disk or bucket, atomically. A disk links it, if it can."""
    with _naming_failure(target):
        if isinstance(file, Path):
            try:
                os.link(file, str(target))
            except OSError:
                write_file(target, file.read_bytes())
        else:
            file.fs.cp_file(file.path, str(target))


def sync(folder: AnyPath) -> None:
    """Make the names in a folder outlast a power cut, on a disk that can."""
    if isinstance(folder, Path):
        with suppress(OSError):  # some network and FUSE mounts refuse
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def write_file(path: AnyPath, content: bytes) -> None:
    """Write a file atomically and durably."""
    with atomically(path) as stream:
        stream.write(content)


def write_document(path: AnyPath, version: int, content: dict[str, Any]) -> None:
    """Write a JSON file with a format version."""
    write_file(path, f"{document(version, content, indent=1)}\n".encode())


def document(version: int, content: dict[str, Any], indent: int | None = None) -> str:
    """Return `content` as JSON, with its format version as the first key."""
    return json.dumps({"format_version": version, **content}, ensure_ascii=False, indent=indent)


def read_document(path: AnyPath, newest: int) -> dict[str, Any]:
    """Read a JSON file whose format version is at most `newest`."""
    return parse_document(path.read_bytes(), path, newest)


def parse_document(text: str | bytes, path: AnyPath, newest: int) -> dict[str, Any]:
    """Parse what `document` gave, without its version. `path` is for the error messages."""
    try:
        content = json.loads(text)
        version = int(content.pop("format_version"))
    except (ValueError, KeyError, TypeError) as error:
        raise TextrayError(f"{path} is damaged, or was not written by textray.") from error
    require(
        version <= newest,
        f"{path} has format_version {version}, and this textray reads up to {newest}. "
        "Upgrade textray.",
    )
    return content


def read_metadata(path: AnyPath) -> dict[str, str]:
    """Read a safetensors file's metadata alone. The library can do that only on a disk."""
    with path.open("rb") as stream:
        size = min(int.from_bytes(stream.read(8), "little"), MAX_HEADER)
        return json.loads(stream.read(size))["__metadata__"]


def under[T](prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    """Return the entries whose keys start with `prefix`, with the prefix removed."""
    return {key.removeprefix(prefix): v for key, v in tensors.items() if key.startswith(prefix)}


def has_format_version(path: AnyPath) -> bool:
    """Whether a file is there and is one of textray's documents.

    Spark writes a `_SUCCESS` too, and many programs a `manifest.json`.
    """
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return b'"format_version"' in stream.read(64)


@contextmanager
def _naming_failure(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteFailure(
            f"Cannot write {path}: {error.strerror or error}. Mend that, and run the same command."
        ) from error


@contextmanager
def _renamed_to(path: Path, durable: bool) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(draft_name())
    try:
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            if durable:
                os.fsync(stream.fileno())
        draft.replace(path)
        if durable:
            sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)
