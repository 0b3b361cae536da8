"""Where a file lies: on a disk or in a bucket. Both kinds have pathlib's interface."""

import glob
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, Union

from textray.errors import TextrayError, require, require_extra

if TYPE_CHECKING:
    from upath import UPath

Place: TypeAlias = Union[Path, "UPath"]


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


def locate(name: str, listed_once: bool = False) -> Place:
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


def matches(pattern: Place) -> list[Place]:
    if not isinstance(pattern, Path):
        return [pattern.with_segments(path) for path in sorted(pattern.fs.glob(pattern.path))]
    if pattern.exists():
        return [pattern]
    return [*sorted(map(Path, glob.glob(str(pattern), recursive=True)))]  # noqa: PTH207


def names_in(folder: Place) -> set[str]:
    try:
        return {child.name for child in folder.iterdir()}
    except (FileNotFoundError, NotADirectoryError):
        return set()


def is_within(place: Place, folder: Place) -> bool:
    return f"{place.resolve()}/".startswith(f"{str(folder.resolve()).rstrip('/')}/")


def remove(file: Place) -> None:
    with suppress(FileNotFoundError):
        if isinstance(file, Path):
            file.unlink()
        else:
            file.fs.rm_file(file.path)  # `unlink` would take the name for a glob


def remove_folder(folder: Place) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
    else:
        for path in folder.fs.find(folder.path):
            folder.fs.rm_file(path)
