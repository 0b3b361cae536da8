"""Which spans of a text drove its label: those without which the model is least sure of it."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from textray.errors import require

MAX_CHARACTERS = 100_000
MOST_PIECES = 256  # each costs a pass over the text, so in a long one a piece is several words
MOST_MARKED, LEAST_EFFECT = 0.25, 0.25  # shares: of the pieces, and of the strongest one's effect

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han, where a character stands for a word
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]{{1,24}}")


@dataclass(frozen=True)
class Span:
    start: int  # in characters of the text as it was given
    end: int
    text: str
    weight: float  # how far the label's log-odds fall without each of its pieces, summed


def spans(text: str, logits: Callable[[list[str]], np.ndarray]) -> list[Span]:
    require(
        len(text) <= MAX_CHARACTERS,
        f"A text has {len(text):,} characters, and --explain takes up to {MAX_CHARACTERS:,}.",
    )
    pieces = _pieces(text)
    odds = _log_odds(logits([text, *(without(text, [piece]) for piece in pieces)]))
    effects = odds[0] - odds[1:]
    strongest = np.argsort(-effects, kind="stable")[: math.ceil(MOST_MARKED * len(pieces))]
    marked = np.sort(strongest[effects[strongest] > LEAST_EFFECT * effects.max(initial=1e-4)])
    runs = np.split(marked, np.flatnonzero(np.diff(marked) > 1) + 1) if len(marked) else []
    edges = [(pieces[run[0]][0], pieces[run[-1]][1], float(effects[run].sum())) for run in runs]
    return [Span(start, end, text[start:end], weight) for start, end, weight in edges]


def without(text: str, cuts: Iterable[tuple[int, int]]) -> str:
    """Each cut takes one following space along, so that no gap tells of it."""
    for start, end in sorted(cuts, reverse=True):
        text = text[:start] + text[end:].removeprefix(" ")
    return text


def _pieces(text: str) -> list[tuple[int, int]]:
    words = [word.span() for word in _WORD.finditer(text)]
    size = math.ceil(len(words) / MOST_PIECES) or 1
    return [(words[i][0], words[i : i + size][-1][1]) for i in range(0, len(words), size)]


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Of the first row's label. Unlike a probability, they still move when the model is sure."""
    label = logits[0].argmax()
    return logits[:, label] - np.logaddexp.reduce(np.delete(logits, label, axis=1), axis=1)
