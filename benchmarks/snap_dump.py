"""Write a dump of made-up reviews in SNAP's format, with a known number of duplicates.

    python benchmarks/snap_dump.py reviews.txt.gz 34686770 imdb/ yelp/ amazon/snap2013.txt.gz

A review is a few real sentences from the corpora named last, and is a pure function of its
number, which its last two sentences spell. So reviews of different numbers differ, and a
duplicate is a record that draws the number of an earlier one, anywhere in the file. The true
counts go to a `.counts` file beside the dump.
"""

import argparse
import json
import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng import gzip_ng_threaded

from textray.corpus import chunks, planning
from textray.jobs import Reading
from textray.text.ragged import offsets_of, ranges

DUPLICATE_SHARE, RUN_OVER_SHARE = 0.2, 0.001
STAR_SHARES = (0.08, 0.05, 0.09, 0.19, 0.59)
MOST_SENTENCES = 7
BLOCK = 100_000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("records", type=int)
    parser.add_argument("data", nargs="+")
    arguments = parser.parse_args()

    sentences = read_sentences(arguments.data)
    if len(sentences) ** 2 < arguments.records:
        raise SystemExit(f"{len(sentences):,} sentences are too few to spell every number.")
    titles = pa.array([b" ".join(s.split()[:4]).rstrip(b".!?") for s in sentences])
    sentences = pa.array(sentences)

    rng, distinct, stars = np.random.default_rng(0), 0, np.zeros(6, int)
    with gzip_ng_threaded.open(arguments.out, "wb", 6, threads=os.cpu_count()) as dump:
        for start in range(0, arguments.records, BLOCK):
            new = rng.random(min(BLOCK, arguments.records - start)) >= DUPLICATE_SHARE
            new[0] = True
            so_far = distinct + np.cumsum(new)
            numbers = np.where(new, so_far - 1, rng.integers(so_far))
            rating = 1 + np.cumsum(STAR_SHARES).searchsorted(draw(numbers, 0, 1000) / 1000, "right")
            dump.write(records(numbers, rating, titles, sentences, rng))
            distinct, stars = int(so_far[-1]), stars + np.bincount(rating, minlength=6)

    counts = {
        "rows": arguments.records,
        "duplicates": arguments.records - distinct,
        "labels": {str(star): int(stars[star]) for star in range(1, 6)},
        "rejected": {},
    }
    arguments.out.with_suffix(".counts").write_text(json.dumps(counts))


def read_sentences(data):
    """In Latin-1, distinct whatever their case and spacing, with one full stop each."""
    found = {}
    for source in planning.plan(data, Reading(), labelled=False):
        for chunk in chunks.read(source):
            for text in chunk.usable["fields"].flatten().to_pylist():
                for sentence in re.findall(r"[^.!?]{20,}[.!?]", text):
                    sentence = " ".join(
                        sentence.encode("latin-1", "ignore").decode("latin-1").split()
                    )
                    found.setdefault(sentence.lower(), sentence.encode("latin-1"))
    return [sentence for sentence in found.values() if 20 < len(sentence) < 200]


def draw(numbers, salt, below):
    """A random integer that depends on nothing but the number and the salt."""
    x = numbers.astype(np.uint64) * np.uint64(64) + np.asarray(salt, np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        x = x * np.uint64(multiplier)
        x ^= x >> np.uint64(31)
    return (x % np.uint64(below)).astype(np.int64)


def records(numbers, rating, titles, sentences, rng):
    count, pool = len(numbers), len(sentences)
    lengths = 2 + draw(numbers, 1, MOST_SENTENCES - 1)
    offsets = offsets_of(lengths)
    picks = draw(np.repeat(numbers, lengths), ranges(np.full(count, 3), lengths), pool)
    high, low = np.divmod(numbers, pool)
    picks[offsets[1:] - 2], picks[offsets[1:] - 1] = low, (high + draw(low, 63, pool)) % pool
    gaps = pa.array([b" ", b"  ", b"\n"]).take(
        rng.choice(3, count, p=[0.7 - RUN_OVER_SHARE, 0.3, RUN_OVER_SHARE])
    )
    text = pc.binary_join(pa.ListArray.from_arrays(offsets, sentences.take(picks)), gaps)

    def digits(values):
        return pa.array(values).cast(pa.string()).cast(pa.binary())

    product = np.repeat(rng.integers(10**8, 10**9, count), 14)[:count]  # 14 reviews of each
    parts = [
        *(b"product/productId: B", digits(product)),
        *(b"\nproduct/title: ", titles.take(product % pool)),
        *(b"\nproduct/price: unknown\nreview/userId: A", digits(draw(numbers, 62, 10**13))),
        *(b"\nreview/profileName: NAME\nreview/helpfulness: 0/", digits(numbers % 7)),
        *(b"\nreview/score: ", digits(rating)),
        *(b".0\nreview/time: ", digits(86400 * (10_000 + draw(numbers, 61, 5000)))),
        *(b"\nreview/summary: ", titles.take(draw(numbers, 2, pool))),
        *(b"\nreview/text: ", text, b"\n\n"),
    ]
    return b"".join(pc.binary_join_element_wise(*parts, b"").to_pylist())


if __name__ == "__main__":
    main()
