"""Finding the input files, and opening them."""

import codecs
import glob
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from textray.errors import TextrayError, require, suggest

FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
}
UNREAD_DATA = (".bz2", ".xz", ".zst", ".zip", ".xlsx")
MAX_RECORD = 16 * 2**20  # characters
BATCH_ROWS = 512


@dataclass(frozen=True)
class File:
    name: str  # as the user wrote it, for messages and the `source` column
    path: Path  # absolute, for workers in other directories
    encoding: str = "utf-8"

    @property
    def format(self) -> str | None:
        return _format(self.path)

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """The bytes, unzipped. Whatever goes wrong in reading them names the file."""
        try:
            compression = "gzip" if self.path.suffix.lower() == ".gz" else None
            with pa.input_stream(self.path, compression=compression) as stream:
                yield stream
        except UnicodeError as error:
            raise TextrayError(
                f"{self.name} is not {self.encoding} text. Name its encoding, for example "
                "--encoding cp1252 or --encoding utf-16."
            ) from error
        except (OSError, pa.ArrowInvalid) as error:
            raise TextrayError(f"{self.name} is damaged or cannot be read: {error}") from error

    def lines(self) -> Iterator[str]:
        with self.open() as stream:
            text = io.TextIOWrapper(stream, _codec(self.encoding))
            while line := text.readline(MAX_RECORD + 1):
                if len(line) > MAX_RECORD:
                    raise TextrayError(
                        f"{self.name} has a line of over {MAX_RECORD:,} characters, "
                        "which is the limit for one record."
                    )
                yield line


@dataclass(frozen=True)
class Batch:
    """Some records as a format reads them: the columns asked for, and why any is unreadable."""

    columns: list[pa.Array]
    errors: pa.Array


def batched(records: Iterable[Sequence[str | bytes | None] | str], width: int) -> Iterator[Batch]:
    """Turn records into columns. A string in place of a record says what is wrong with it."""
    rows: list[Sequence[str | bytes | None]] = []
    size = 0
    for record in records:
        if isinstance(record, str):
            rows.append((*[None] * width, record))
        else:
            rows.append((*record, None))
            size += sum(map(len, filter(None, record)))
        if len(rows) == BATCH_ROWS or size > MAX_RECORD:
            yield _transposed(rows)
            rows, size = [], 0
    if rows:
        yield _transposed(rows)


def _transposed(rows: list[Sequence[str | bytes | None]]) -> Batch:
    *columns, errors = (pa.array(cells, pa.string()) for cells in zip(*rows, strict=True))
    return Batch(columns, errors)


def find(data: Sequence[str], encoding: str, outside: Path | None = None) -> list[File]:
    """The files that the arguments name, each once. Folders and globs leave `outside` out."""
    require(data, "Name at least one data file.")
    files: dict[Path, File] = {}
    for argument in data:
        for path in _expand(argument, outside):
            files.setdefault(path.resolve(), File(str(path), path.absolute(), encoding))
    return list(files.values())


def _expand(argument: str, outside: Path | None) -> list[Path]:
    require("://" not in argument, "Data must be on a local or mounted disk, not at a URI.")
    path = Path(argument).expanduser()
    if path.is_file():
        require(
            _format(path),
            f"{argument} is not named as a format that textray reads: {', '.join(FORMATS)}, "
            "plain or with .gz.",
        )
        return [path]

    matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    walked = sorted(file for match in matches for file in _walk(match))
    walked = [f for f in walked if not (outside and f.resolve().is_relative_to(outside.resolve()))]
    for file in walked:  # passing over a README is right, but not over a part of the corpus
        require(
            file.suffix.lower() not in UNREAD_DATA,
            f"{file} is in a format that textray does not read. Convert it, or move it away.",
        )
    found = list(filter(_format, walked))
    if not found:
        require(not path.is_dir(), f"{argument} holds no CSV, JSON lines or Parquet file.")
        beside = [p.name for p in path.parent.glob("*") if _format(p)][:10]
        raise TextrayError(f"No such file: {argument}. {suggest(path.name, beside)}".strip())
    return found


def _walk(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for child in path.iterdir():
            if not child.name.startswith((".", "_")):  # the marks of Spark, editors and macOS
                yield from _walk(child)
    else:
        yield path


def _format(path: Path) -> str | None:
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _codec(encoding: str) -> str:
    try:
        return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise TextrayError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from None
