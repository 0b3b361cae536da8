"""The tokenizer: texts to sentences, tokens, phrases and n-grams, each as a list for every row.

A word is a run of letters, digits and combining marks, so a Devanagari word keeps its vowel signs.
Any other symbol is a token by itself.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.text import chinese
from textray.text.ragged import Ragged, offsets_of

_IN_A_WORD = r"\pL\pM\pN\x{200c}\x{200d}"  # the last two join Indic and Persian letters
WORD = rf"[{_IN_A_WORD}]+"
APART = rf"n't\b|'(?:s|re|ve|ll|d|m)\b|[^{_IN_A_WORD}\s]"  # English's clitics, as GloVe has them
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
GLUE = "_"  # in a phrase, as in word2vec's files; no word has one
LONGEST_WORD = 20  # characters, as a rule
PHRASE = f"{WORD}{GLUE}{WORD}"

# Five digits in a row, or seven in groups, as card and phone numbers are written.
LONG_NUMBER = r"\p{Nd}(?:[ ./-]?\p{Nd}){6,}|\p{Nd}{5,}"
FOLDED_NUMBER = "00000"

_CLOSERS = r"""[\p{Pf}\p{Pe}"']*"""
_SENTENCE_END = rf"([.!?؟]{_CLOSERS})\s|([。।॥]{_CLOSERS}|{UNSPACED}[!?]+)|(?i:<br ?/?>)"


def tokens(texts: pa.Array, segment: bool = True) -> pa.LargeListArray:
    """Cut each text into tokens.

    Without `segment`, each Chinese or Japanese character is a token, which is much quicker.
    """
    texts = pc.replace_substring(texts, "\u2019", "'")
    texts = pc.replace_substring_regex(texts, APART if segment else f"{APART}|{UNSPACED}", r" \0 ")
    if segment and pc.match_substring_regex(texts, r"\p{Han}").true_count:
        texts = pa.array(map(chinese.segmented, texts.to_pylist()), pa.large_string())
    return _without_blanks(pc.utf8_split_whitespace(texts))


def fold_digits(texts: pa.Array) -> pa.Array:
    """Write every long number as the same one, so that none can become a term.

    A hash would not hide a card number: there are few enough of them to try them all.
    """
    return pc.replace_substring_regex(texts, LONG_NUMBER, FOLDED_NUMBER)


def are_found(texts: pa.Array) -> bool:
    """Whether `tokens` finds words in these texts. Thai has no spaces, and gives whole phrases."""
    lengths = pc.utf8_length(tokens(texts, segment=False).flatten()).to_numpy()
    return bool(lengths[lengths > LONGEST_WORD].sum() < lengths.sum() / 2)


def possible(candidates: list[str]) -> list[str]:
    """Keep the candidates that a text can give as a token or a phrase."""
    listed = pa.array(candidates, pa.large_string())
    is_term = pc.match_substring_regex(listed, f"^({WORD}|{PHRASE}|{APART})$")
    return listed.filter(is_term).to_pylist()


def sentences(fields: pa.LargeListArray) -> pa.LargeListArray:
    """Cut each text into sentences, keeping its case. A field, a line and `<br>` end one too."""
    texts = pc.binary_join(fields, _text("\n"))
    lines = pc.split_pattern(pc.replace_substring_regex(texts, _SENTENCE_END, "\\1\\2\n"), "\n")
    trimmed = pc.utf8_trim_whitespace(lines.values)
    return _without_blanks(pa.ListArray.from_arrays(lines.offsets, trimmed))


def with_phrases(
    rows: pa.LargeListArray, is_phrase: Callable[[pa.Array], np.ndarray]
) -> pa.LargeListArray:
    """Join each pair of tokens that is a phrase. Of two that overlap, the first wins."""
    offsets = rows.offsets.to_numpy()
    position = np.arange(len(rows.values))
    pairs = _extended(rows.values, rows.values, 1, GLUE)
    found = is_phrase(pairs) & (items_left(offsets) > 1)
    run_start = np.maximum.accumulate(np.where(found, 0, position + 1))
    joined = found & ((position - run_start) % 2 == 0)
    return _kept(offsets, pc.if_else(joined, pairs, rows.values), ~np.roll(joined, 1))


def ngrams(rows: pa.LargeListArray, longest: int) -> pa.LargeListArray:
    """Return every run of up to `longest` tokens, in the order in which they start."""
    if longest == 1:
        return rows
    by_size = [rows.values]
    for size in range(1, longest):
        by_size.append(_extended(by_size[-1], rows.values, size, " "))
    starts, sizes = _runs(rows.offsets.to_numpy(), range(1, longest + 1))
    terms = pa.concat_arrays(by_size).take((sizes - 1) * len(rows.values) + starts.values)
    return pa.LargeListArray.from_arrays(starts.offsets, terms)


def items_left(offsets: np.ndarray) -> np.ndarray:
    """Count, for each item, the items from it to the end of its row, itself included."""
    return np.repeat(offsets[1:], np.diff(offsets)) - np.arange(offsets[-1])


def _runs(offsets: np.ndarray, sizes: range) -> tuple[Ragged, np.ndarray]:
    """Return where each row's runs of items of these sizes start, and the size of each."""
    fitting = (items_left(offsets) - sizes.start + 1).clip(0, len(sizes))
    before = offsets_of(fitting)
    starts = np.repeat(np.arange(len(fitting)), fitting)
    return Ragged(starts, before[offsets]), np.arange(len(starts)) - before[starts] + sizes.start


def _extended(terms: pa.Array, tokens: pa.Array, ahead: int, glue: str) -> pa.Array:
    following = pa.concat_arrays([tokens[ahead:], tokens[:ahead]])
    return pc.binary_join_element_wise(terms, following, _text(glue))


def _without_blanks(rows: pa.ListArray) -> pa.LargeListArray:
    return _kept(rows.offsets.to_numpy(), rows.values, pc.binary_length(rows.values).to_numpy() > 0)


def _kept(offsets: np.ndarray, values: pa.Array, kept: np.ndarray) -> pa.LargeListArray:
    return pa.LargeListArray.from_arrays(offsets_of(kept)[offsets], values.filter(kept))


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())
