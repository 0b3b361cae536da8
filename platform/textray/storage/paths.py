"""Where a file lies: on a disk or in a bucket. Both kinds have pathlib's interface.

What all stored formats share: a version, and files that appear whole or not at all.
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
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeAlias, TypeVar, Union

from textray.errors import TextrayError, WriteFailure, require, require_extra

if TYPE_CHECKING:
    from upath import UPath

AnyPath: TypeAlias = Union[Path, "UPath"]


class Service(NamedTuple):
    extra: str
    module: str
    checksum: str  # the key of a listing under which it tells a file's content


SERVICES = {
    "s3": Service("s3", "s3fs", "ETag"),
    "gs": Service("gs", "gcsfs", "crc32c"),
    "hf": Service("hub", "huggingface_hub", "blob_id"),
}


def is_uri(name: str) -> bool:
    """Also one that has lost a slash to `pathlib`, and must not become a local folder."""
    return bool(re.match(rf"[\w+.-]+://|({'|'.join(SERVICES)}):/", name))


def check_uri(uri: str) -> None:
    """No message repeats the URI, which may hold a password."""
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
    """With `listed_once`, a bucket's listing answers all later questions about its files."""
    if not is_uri(name):
        return Path(name).expanduser()
    check_uri(name)
    scheme = name.partition(":")[0]
    require_extra(SERVICES[scheme].extra, f"{scheme}://", SERVICES[scheme].module)
    from upath import UPath

    place = UPath(name, use_listings_cache=listed_once)
    try:
        place.fs.invalidate_cache()
        place.fs.exists(place.path)
    except Exception as error:  # the clients' errors have no base in common
        raise TextrayError(
            f"Cannot reach {name}: {error}\nCheck this machine's credentials and network."
        ) from error
    return place


def absolute(name: str) -> str:
    """A name that means the same in any working directory, if it names something on this disk."""
    if is_uri(name) or not any(matches(path := Path(name).expanduser())):
        return name
    return str(path.absolute())


def matches(pattern: AnyPath) -> list[AnyPath]:
    if not isinstance(pattern, Path):
        return [pattern.with_segments(path) for path in sorted(pattern.fs.glob(pattern.path))]
    if pattern.exists():
        return [pattern]
    return [*sorted(map(Path, glob.glob(str(pattern), recursive=True)))]  # noqa: PTH207


def names_in(folder: AnyPath) -> set[str]:
    try:
        return {child.name for child in folder.iterdir()}
    except (FileNotFoundError, NotADirectoryError):
        return set()


def is_within(place: AnyPath, folder: AnyPath) -> bool:
    return f"{place.resolve()}/".startswith(f"{str(folder.resolve()).rstrip('/')}/")


def remove(file: AnyPath) -> None:
    with suppress(FileNotFoundError):
        if isinstance(file, Path):
            file.unlink()
        else:
            file.fs.rm_file(file.path)  # `unlink` would take the name for a glob


def remove_folder(folder: AnyPath) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
    else:
        for path in folder.fs.find(folder.path):
            folder.fs.rm_file(path)


T = TypeVar("T")

STARTED = "_STARTED"  # marks a folder whose job is running, or did not finish
DRAFT = r"\.[0-9a-f]{32}\.draft"
MAX_HEADER = 100_000_000  # bytes; safetensors' own limit


def draft_name() -> str:
    """Parquet readers pass over it."""
    return f".{uuid.uuid4().hex}.draft"


@contextmanager
def atomically(path: AnyPath, durable: bool = True) -> Iterator[BinaryIO]:
    """A stream that becomes `path` on success. If `durable`, that holds through a power cut."""
    try:
        if isinstance(path, Path):
            with _renamed_to(path, durable) as stream:
                yield stream
        else:
            yield (buffer := io.BytesIO())
            path.fs.pipe_file(path.path, buffer.getvalue())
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
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: AnyPath, content: bytes) -> None:
    with atomically(path) as stream:
        stream.write(content)


def write_document(path: AnyPath, version: int, content: dict[str, Any]) -> None:
    write_file(path, f"{document(version, content, indent=1)}\n".encode())


def document(version: int, content: dict[str, Any], indent: int | None = None) -> str:
    return json.dumps({"format_version": version, **content}, ensure_ascii=False, indent=indent)


def read_document(path: AnyPath, newest: int) -> dict[str, Any]:
    return parse_document(path.read_bytes(), path, newest)


def parse_document(text: str | bytes, path: AnyPath, newest: int) -> dict[str, Any]:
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
    """A safetensors file's, without its tensors. The library can do that only on a disk."""
    with path.open("rb") as stream:
        size = min(int.from_bytes(stream.read(8), "little"), MAX_HEADER)
        return json.loads(stream.read(size))["__metadata__"]


def under(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    return {key.removeprefix(prefix): v for key, v in tensors.items() if key.startswith(prefix)}


def has_format_version(path: AnyPath) -> bool:
    """Spark writes a `_SUCCESS` too, and many programs a `manifest.json`."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return b'"format_version"' in stream.read(64)
