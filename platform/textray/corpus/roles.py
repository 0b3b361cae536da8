"""What a file that was found in a folder is taken for, by its name where that tells."""

import re
from typing import Literal

from textray.corpus import archives, formats
from textray.corpus.files import File
from textray.corpus.formats import binary

# A "page" is a text in a class folder, and a note anywhere else.
Role = Literal["table", "text", "page", "archive", "unread", "other"]

PAGES = (".md", ".htm", ".html")
NOT_DATA = (
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".mp3", ".wav", ".flac", ".mp4"),
    *(".pdf", ".doc", ".docx", ".ppt", ".pptx", ".odt", ".rst", ".tex", ".bib", ".cff"),
    *(".py", ".pyc", ".ipynb", ".r", ".sh", ".pl", ".js", ".css", ".whl", ".jar"),
    *(".yaml", ".yml", ".toml", ".ini", ".cfg", ".lock", ".crc", ".md5", ".sha1", ".sha256"),
    *(".pt", ".npz", ".vec", ".vocab", ".feat", ".names"),  # weights, words and features
    *(".bak", ".orig", ".swp"),  # copies, which would double the rows
)
# What Hugging Face and Kaggle write beside a corpus.
_SIDE_FILE = re.compile(r"dataset[_-](infos?|dict|metadata)\.json|cache-[0-9a-f]{16}.*\.arrow")
_NEVER_DATA = ("readme", "license", "licence", "classes")
_NOTE = re.compile(
    r"(about|authors|changelog|changes|citation|copying|info|labels|makefile|notes?|notice|"
    r"readme|licen[cs]e|requirements|todo|urls?)([._-].*)?"
)


def role_of(file: File) -> Role:
    """Tell what a file is. It is opened only if its suffix is unknown."""
    name = file.path.name.lower()
    if file.suffix in NOT_DATA or name.endswith("~") or _is_side_file(file):
        return "other"
    if file.suffix in formats.TABLES:
        return "table"
    if file.suffix in archives.SUFFIXES:
        return "archive"
    if file.suffix in PAGES:
        return "page"
    if file.suffix in (*formats.TEXTS, ".text", ".eml") or file.suffix[1:].isdecimal():
        return "text"

    kind = binary.kind_of(file)
    if kind in ("zip", "tar"):
        return "archive"
    if kind == "binary":  # reviews.csv.enc is no picture
        is_packed_table = any(each.lower() in formats.TABLES for each in file.path.suffixes)
        return "unread" if is_packed_table else "other"
    if kind == "text" or kind == "unread":
        return kind
    return "table"


def is_never_data(file: File) -> bool:
    """Whether a text file is a README or the like, whatever it holds."""
    return file.path.name.lower().partition(".")[0] in _NEVER_DATA


def is_note(file: File) -> bool:
    """Whether plain text of this name is a note, where it lies beside other data."""
    return is_never_data(file) or bool(_NOTE.fullmatch(file.path.name.lower()))


def _is_side_file(file: File) -> bool:
    if file.path.name == "state.json":
        return file.path.with_name("dataset_info.json").exists()
    return bool(_SIDE_FILE.fullmatch(file.path.name))
