"""The hashes by which a text is known: they order, split and de-duplicate a corpus."""

import hashlib
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from textray.text import alphabets
from textray.text.normalise import join
from textray.text.ragged import Ragged

HASHES = 2**64
TO_SPACES = bytes.maketrans(b"\t\n\v\f\r", b"     ")


def of(fields: pa.LargeListArray) -> np.ndarray:
    """Two 64-bit hashes of each text, blind to case and spacing: its `place` and its `lot`.

    Stored models rely on the lot to know their validation rows, so this may never change.
    """
    texts = _single_spaced(alphabets.codes(join(fields), "byte"))
    digests = (hashlib.blake2b(text, digest_size=16).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)


def _single_spaced(texts: Ragged) -> Iterator[bytes]:
    """`b" ".join(text.split())` of each trimmed text, in a quarter of the time."""
    values = np.frombuffer(texts.values.tobytes().translate(TO_SPACES), np.uint8)
    is_space = values == ord(" ")
    extra = np.flatnonzero(is_space[:-1] & is_space[1:])
    spaced, offsets = np.delete(values, extra).tobytes(), texts.offsets
    return (spaced[a:b] for a, b in pairwise((offsets - extra.searchsorted(offsets)).tolist()))
