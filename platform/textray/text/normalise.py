"""The one clean-up that every text gets, in training and in scoring.

A text is a list of fields, such as a title and a body. They stay apart until an encoder joins
them, because char-CNN wants the title last and VDCNN wants it first.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.text.ragged import offsets_of, ranges

FIELDS = pa.large_list(pa.large_string())
NO_TEXT = "no text"
SLICE_ROWS = 4096  # an encoder's work space is 8 bytes and more for each character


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
    return [fields.slice(i, SLICE_ROWS) for i in range(0, len(fields), SLICE_ROWS)]


def join(fields: pa.LargeListArray, last_first: bool = False) -> pa.LargeStringArray:
    """Join each row's fields into one lower-case string, with a space between them."""
    if last_first:
        offsets = fields.offsets.to_numpy()
        counts = np.diff(offsets)
        values = fields.values.take(ranges(offsets[1:] - 1, counts, step=-1))
        fields = pa.LargeListArray.from_arrays(offsets_of(counts), values)
    return pc.utf8_lower(pc.binary_join(fields, pa.scalar(" ", pa.large_string())))
