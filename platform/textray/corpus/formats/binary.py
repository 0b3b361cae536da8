"""Telling the formats that are not text, by a file's suffix or else by its first bytes."""

import codecs
import re
import zipfile
from typing import Literal

from textray.corpus.files import File
from textray.corpus.formats.arrow import FILE_MARK, STREAM_MARK, Arrow
from textray.corpus.formats.columnar import Columnar
from textray.corpus.formats.orc import Orc
from textray.corpus.formats.parquet import Parquet
from textray.corpus.formats.table import seekable
from textray.errors import TextrayError

# "unread" is a format that may hold a corpus, and "binary" is any other that is not text.
Kind = Literal["parquet", "orc", "arrow", "workbook", "zip", "tar", "unread", "binary", "text"]

COLUMNAR: dict[Kind, type[Columnar]] = {"parquet": Parquet, "orc": Orc, "arrow": Arrow}
SUFFIXES: dict[str, Kind] = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "arrow"),
    ".orc": "orc",
    ".xlsx": "workbook",
}
UNREAD_SUFFIXES = (
    *(".avro", ".tfrecord", ".tfrecords", ".lance", ".msgpack", ".bson", ".pkl", ".pickle"),
    *(".xls", ".xlsb", ".ods", ".numbers", ".dta", ".sav", ".sas7bdat", ".rds", ".rdata", ".rda"),
    *(".sqlite", ".sqlite3", ".duckdb", ".mdb", ".accdb", ".h5", ".hdf5"),
    *(".7z", ".rar", ".snappy", ".sz", ".lzo", ".lzma", ".deflate", ".br", ".z", ".gpg"),
)

_MARKS: dict[bytes, Kind] = {
    b"PAR1": "parquet",
    b"ORC": "orc",
    FILE_MARK: "arrow",
    STREAM_MARK: "arrow",
    b"PK\x03\x04": "zip",
    # Avro, encrypted Parquet, Feather 1, SQLite and the old Excel.
    **dict.fromkeys([b"Obj\x01", b"PARE", b"FEA1", b"SQLite format", b"\xd0\xcf\x11"], "unread"),
    # gzip, bzip2, xz, Zstandard, LZ4, Snappy, 7-Zip and RAR, under names that do not say so.
    **dict.fromkeys([b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"(\xb5/\xfd", b'\x04"M\x18'], "unread"),
    **dict.fromkeys([b"\xff\x06\x00\x00sNaPpY", b"7z\xbc\xaf", b"Rar!"], "unread"),
    **dict.fromkeys([b"\x89PNG", b"\xff\xd8\xff", b"GIF8"], "binary"),
}
_HEAD_BYTES = 4096
_CONTROL = re.compile(rb"[\x00\x03-\x08\x0e-\x1a]")  # Hive parts its fields with \x01 and \x02
_MOST_CONTROL = 0.03  # of a text's bytes; random bytes have 0.08
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def kind_of(file: File) -> Kind:
    """Tell what a file holds. It is opened only if its suffix does not say."""
    if file.suffix in SUFFIXES:
        return SUFFIXES[file.suffix]
    if file.suffix == ".zip":
        return "zip"
    if file.suffix == ".tar":
        return "tar"
    kind = _by_content(file)
    if file.suffix in UNREAD_SUFFIXES and kind not in COLUMNAR:  # part-0.parquet.snappy is Parquet
        return "unread"
    return kind


def refusal(file: File) -> TextrayError:
    """Return the error for a file that is neither text nor in a format that textray reads."""
    return TextrayError(
        f"{file.name} is in a format that textray does not read. Convert it to Parquet, CSV or "
        "JSON lines, or move it away. A compressed file or an archive needs its usual suffix: "
        ".gz, .bz2, .xz, .zst, .lz4, .zip or .tar."
    )


def _by_content(file: File) -> Kind:
    with file.open() as stream:
        head = stream.read(_HEAD_BYTES)
    if head.startswith(b"%PDF-"):
        return "binary"
    controls = len(_CONTROL.findall(head))
    if not controls:  # a text may start with ORCHARD
        return "text"
    if head[257:262] == b"ustar":
        return "tar"
    for mark, kind in _MARKS.items():
        if head.startswith(mark):
            return _zip_kind(file) if kind == "zip" else kind
    is_named_so = file.suffix == ".txt" and len(head) < _HEAD_BYTES and b"\0" not in head
    has_few = controls <= max(1, _MOST_CONTROL * len(head))
    return "text" if has_few or is_named_so or _is_wide(head, file.encoding) else "binary"


def _is_wide(head: bytes, encoding: str | None) -> bool:
    """Whether these bytes are UTF-16 or UTF-32, in which zeros are usual."""
    if head.startswith(_WIDE_MARKS) or re.search("16|32", encoding or ""):
        return True
    fewer, more = sorted([head[0::2].count(0), head[1::2].count(0)])
    return more > len(head) / 4 and fewer < more / 10


def _zip_kind(file: File) -> Kind:
    """Tell a plain zip from the office formats, which are zips too."""
    try:
        with seekable(file) as stream, zipfile.ZipFile(stream) as archive:
            names = set(archive.namelist())
    except zipfile.BadZipFile:
        return "unread"
    if "xl/workbook.xml" in names:
        return "workbook"
    return "unread" if names & {"[Content_Types].xml", "META-INF/manifest.xml"} else "zip"
