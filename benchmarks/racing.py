"""Rows to time on, and sides that take turns on them."""

import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from textray.corpus import chunks, planning
from textray.jobs import Reading
from textray.text.normalise import lengths, normalise

MEDIAN_LENGTH, SPREAD = 330, 0.7  # of made-up reviews, whose mean is then about 420 characters


class Side(NamedTuple):
    work: Callable[[], object]
    rows: int


def sample(data: str | None, characters: int) -> pa.LargeListArray:
    """Random rows of a file, or without one made-up rows, that come to about so many."""
    rng = np.random.default_rng(0)
    if data is None:
        sizes = rng.lognormal(np.log(MEDIAN_LENGTH), SPREAD, characters // MEDIAN_LENGTH)
        letters = np.frombuffer(b"    eeettaaooiinnsshhrrdlcumwfgypbvk", np.uint8)
        texts = [rng.choice(letters, int(size) + 1).tobytes().decode() + "." for size in sizes]
        rows = normalise([pa.array(texts)])
    else:
        found = planning.plan([data], Reading())
        rows = pa.concat_arrays([c.usable["fields"] for each in found for c in chunks.read(each)])
        rows = rows.take(rng.permutation(len(rows)))
    return rows[: lengths(rows).cumsum().searchsorted(characters) + 1]


def race(sides: dict[str, Side], rounds: int) -> dict[str, np.ndarray]:
    """Each side's rows/s in each round, after one to warm up."""
    rates = [[rows / seconds(work) for work, rows in sides.values()] for _ in range(1 + rounds)]
    return dict(zip(sides, np.array(rates[1:]).T, strict=True))


def show(title: str, rates: dict[str, np.ndarray], notes: dict[str, str] | None = None) -> None:
    """Against the first side. Each rate and each ratio is the median of its own."""
    print(title)
    for name, rate in rates.items():
        ratio, note = median(rate / next(iter(rates.values()))), (notes or {}).get(name, "")
        print(f"  {name:26}{median(rate):10,.0f} rows/s{ratio:7.2f}x  {note}".rstrip(), flush=True)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start
