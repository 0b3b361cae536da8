"""Which format a file is in: by its name, or for a text file by its first lines."""

from collections.abc import Collection, Sequence

from textray.corpus.files import File
from textray.corpus.formats import binary
from textray.corpus.formats.delimited import Delimited
from textray.corpus.formats.jsons import JsonArray, JsonLines
from textray.corpus.formats.plain import FastText, Lines, Snap
from textray.corpus.formats.table import Table, not_blank
from textray.corpus.formats.workbook import Sheet

CSV = (".csv", ".tsv")
JSON = (".jsonl", ".ndjson", ".json")
TABLES = (*CSV, *JSON, *binary.SUFFIXES)
TEXTS = (".txt", ".train", ".valid", ".test", "")  # the middle three are fastText's habit


def probe(file: File, text_names: Collection[str]) -> Sequence[Table]:
    """Tell a file's format, and return the tables in it. One with no columns is empty."""
    if not file.path.stat().st_size:
        return [Lines(file, ())]
    kind = "text" if file.suffix in CSV + JSON else binary.kind_of(file)
    if kind in binary.COLUMNAR:
        return [binary.COLUMNAR[kind].probe(file)]
    if kind == "workbook":
        return Sheet.probe(file, text_names)
    if kind != "text":
        raise binary.refusal(file)
    if file.suffix in CSV:
        return [Delimited.probe(file, text_names)]
    return [_probe_text(file, text_names)]


def _probe_text(file: File, text_names: Collection[str]) -> Table:
    head = file.head()
    start = "".join(head[:200].split())
    if file.suffix in JSON or start.startswith(('{"', '[{"')):
        return JsonArray.probe(file) if start.startswith("[") else JsonLines.probe(file, text_names)
    if Snap.fits(head):
        return Snap.probe(file)
    lines = [f"{line}\n" for line in not_blank(head.split("\n"))]
    if FastText.fits(lines):
        return FastText(file)
    if Delimited.fits(lines, text_names):
        return Delimited.probe(file, text_names)
    return Lines(file) if lines else Lines(file, ())
