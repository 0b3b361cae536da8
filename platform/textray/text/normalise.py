"""The one clean-up that every text gets, in training and in scoring.

A text is a list of fields, such as a title and a body. They stay apart until an encoder joins
them, because char-CNN wants the title last and VDCNN wants it first.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.text.chinese import HANZI
from textray.text.ragged import offsets_of, ranges

FIELDS = pa.large_list(pa.large_string())
NO_TEXT = "no text"

# The most that is encoded at once. An encoder's work space is 8 bytes and more for each character.
SLICE_ROWS = 4096
SLICE_BYTES = 2**23


def normalise(columns: Sequence[pa.Array]) -> pa.LargeListArray:
    """Turn text columns into rows of fields: NFKC, trimmed, LF line ends, and no blank fields."""
    rows = len(columns[0])
    width = len(columns)
    fields = pa.concat_arrays([column.cast(pa.large_string()) for column in columns])
    fields = pc.utf8_normalize(fields.fill_null(""), "NFKC")
    if (np.frombuffer(fields.buffers()[2], np.uint8) == ord("\r")).any():  # which is rare
        fields = pc.replace_substring(pc.replace_substring(fields, "\r\n", "\n"), "\r", "\n")
    fields = pc.utf8_trim_whitespace(fields)

    by_row = np.arange(rows * width).reshape(width, rows).T
    filled = pc.binary_length(fields).to_numpy()[by_row] > 0
    return pa.LargeListArray.from_arrays(
        offsets_of(filled.sum(axis=1)), fields.take(by_row[filled])
    )


def missing_text(fields: pa.LargeListArray) -> pa.StringArray:
    """Return an `error` column that is null wherever a row has some text."""
    return pc.if_else(pc.equal(fields.value_lengths(), 0), NO_TEXT, pa.scalar(None, pa.string()))


def lengths(fields: pa.LargeListArray) -> np.ndarray:
    """Count each row's characters, with one between its fields."""
    before = offsets_of(pc.utf8_length(fields.values).to_numpy() + 1)
    return (np.diff(before[fields.offsets.to_numpy()]) - 1).clip(min=0)


def slices(fields: pa.LargeListArray) -> list[pa.LargeListArray]:
    """Cut rows into batches that are small enough to encode at once."""
    return [fields[rows] for rows in batch_bounds(_bytes_in(fields))]


def batch_bounds(sizes: np.ndarray) -> list[slice]:
    """Group rows of these sizes in bytes into batches. A huge row is a batch by itself."""
    before = offsets_of(sizes)
    batches = []
    start = 0
    while start < len(sizes):
        fitting = int(before.searchsorted(before[start] + SLICE_BYTES, "right")) - 1
        end = min(max(fitting, start + 1), start + SLICE_ROWS)
        batches.append(slice(start, end))
        start = end
    return batches


def starts(fields: pa.LargeListArray, characters: int) -> tuple[pa.LargeListArray, np.ndarray]:
    """Keep about the first `characters` of each row. Return those, and which rows lost some."""
    was_cut = np.zeros(len(fields), bool)
    pieces = []
    done = 0
    for row in np.flatnonzero(_bytes_in(fields) > characters).tolist():
        whole = fields[row].as_py()
        start = _start_of(whole, characters)
        was_cut[row] = start != whole
        pieces += [fields[done:row], pa.array([start], fields.type)]
        done = row + 1
    return pa.concat_arrays([*pieces, fields[done:]]) if pieces else fields, was_cut


def join(fields: pa.LargeListArray, last_first: bool = False) -> pa.LargeStringArray:
    """Join each row's fields into one lower-case string, with a space between them."""
    if last_first:
        offsets = fields.offsets.to_numpy()
        counts = np.diff(offsets)
        values = fields.values.take(ranges(offsets[1:] - 1, counts, step=-1))
        fields = pa.LargeListArray.from_arrays(offsets_of(counts), values)
    return pc.utf8_lower(pc.binary_join(fields, pa.scalar(" ", pa.large_string())))


def _bytes_in(fields: pa.LargeListArray) -> np.ndarray:
    """Count each row's bytes."""
    before = offsets_of(pc.binary_length(fields.flatten()).to_numpy())
    offsets = fields.offsets.to_numpy()
    return np.diff(before[offsets - offsets[0]])


def _start_of(row: list[str], characters: int) -> list[str]:
    """Cut one row. A run of Chinese stays whole, as its end may decide where its words are."""
    kept: list[str] = []
    for field in row:
        if len(field) > characters:
            run = HANZI.match(field, characters)
            return [*kept, field[: run.end() if run else characters]]
        kept.append(field)
        characters -= len(field)
    return kept
