"""Which format a file is in: by its name, or for a text file by its first lines."""

from collections.abc import Sequence

from textray.corpus.columns import Hints
from textray.corpus.files import HEAD, File
from textray.corpus.formats import binary, delimited
from textray.corpus.formats.jsons import JsonArray, JsonLines
from textray.corpus.formats.plain import FastText, LabelledLines, Lines, Snap
from textray.corpus.formats.table import Table, not_blank
from textray.corpus.formats.workbook import Sheet

CSV = (".csv", ".tsv")
JSON = (".jsonl", ".ndjson", ".json")
TABLES = (*CSV, *JSON, *binary.SUFFIXES)
TEXTS = (".txt", ".train", ".valid", ".test", "")  # the middle three are fastText's habit


def probe(file: File, hints: Hints) -> Sequence[Table]:
    """Tell a file's format, and return the tables in it. One with no columns is empty."""
    if not file.path.stat().st_size:
        return [Lines(file, ())]
    kind = "text" if file.suffix in CSV + JSON else binary.kind_of(file)
    if kind in binary.COLUMNAR:
        return [binary.COLUMNAR[kind].probe(file)]
    if kind == "workbook":
        return Sheet.probe(file, hints)
    if kind != "text":
        raise binary.refusal(file)
    file.warn_if_garbled()
    if file.suffix in CSV:
        return [delimited.probe(file, hints)]
    return [_probe_text(file, hints)]


def _probe_text(file: File, hints: Hints) -> Table:
    head = file.head()
    start = "".join(head[:200].split())
    if file.suffix in JSON or start.startswith(('{"', '[{"')):
        return JsonArray.probe(file) if start.startswith("[") else JsonLines.probe(file, hints)
    if Snap.fits(head):
        return Snap.probe(file)
    if len(head) > HEAD / 2:  # its last line may be cut
        head = head.rpartition("\n")[0] or head
    lines = list(not_blank(head.split("\n")))
    if not lines:
        return Lines(file, ())
    return (
        FastText.probe(file, lines)
        or delimited.probe_plain(file, head, hints)
        or LabelledLines.probe(file, lines, hints)
        or Lines(file)
    )
