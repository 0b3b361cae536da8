"""Choosing the text and the label among a table's columns, where the user has not.

A name is a hint, and is checked against what the column holds. Where two columns could each be the
one, the user is asked.
"""

import re
import shlex
from collections.abc import Sequence

from textray.corpus.columns import (
    BODIES,
    LABEL_WORDS,
    LABELS,
    RATINGS,
    TITLES,
    ColumnNames,
    name_key,
    name_words,
)
from textray.corpus.content import MOST_STEPS, NEARLY_ALL, Content, Kind
from textray.corpus.sample import Sample
from textray.errors import TextrayError

PAIRED = re.compile(rf"(?:{'|'.join(BODIES)})[ab12]|premise|hypothesis")
ID_WORDS = ("id", "ids", "idx", "index", "uid", "uuid", "guid")
COUNT_WORDS = ("count", "votes", "likes", "num", "confidence")
SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test"}
MOST_SHOWN = 8  # candidates, in a question


def choose_text(columns: ColumnNames, sample: Sample, label: str | None) -> tuple[str, ...]:
    """Choose the text columns: a pair such as `text_a` and `text_b`, or a body after its title."""
    names = [name for name in columns.names if name != label and name in sample.contents]
    by_content = _texts_by_content(names, sample)
    has_prose = any(_is_varied_prose(sample.content(name)) for name in by_content)
    fitting = [name for name in names if _may_be_text(sample.content(name), has_prose)]

    exact = [name for name in fitting if name_key(name) == "text"]
    pair = [name for name in names if PAIRED.fullmatch(name_key(name))]
    if not exact and len(pair) == 2 and all(sample.content(n).kind == Kind.WORDS for n in pair):
        return tuple(pair)

    titles = [n for n in names if name_key(n) in TITLES and _may_be_title(sample.content(n))][:1]
    bodies = (
        exact
        or [name for name in fitting if name_key(name) in BODIES]
        or [name for name in by_content if "." in name and name_words(name)[-1] == "text"]
        or [name for name in by_content if name not in titles]
        or titles
    )
    if not bodies:
        bodies = [name for name in names if name_key(name) == "text"]  # for want of any other
    if len(bodies) != 1:
        raise _question(columns, sample, bodies, "text")
    return tuple(dict.fromkeys([*titles, *bodies]))


def choose_label(
    columns: ColumnNames, sample: Sample, text: Sequence[str], optional: bool
) -> str | None:
    """Choose the label column: one with a usual name, or else the one whose values repeat."""
    names = [name for name in columns.names if name not in text and name in sample.contents]
    named = [name for name in names if _may_be_named_label(name, sample.labels(name))]
    by_content = [name for name in names if _is_label_by_content(name, sample.labels(name))]

    def varying(candidates: list[str]) -> list[str]:
        """Leave out the constants, unless there is nothing else to choose."""
        if not set(by_content) - set(candidates) and len(candidates) < 2:
            return candidates
        return [name for name in candidates if sample.may_vary(name)]

    labels = (
        [name for name in named if name_key(name) == "label"]
        or varying([name for name in named if name_key(name) in LABELS])
        or varying([name for name in named if name_words(name)[-1] in LABEL_WORDS])
        or varying(by_content)
        or [name for name in named if name_key(name) in LABELS]
    )
    if len(labels) > 1 or not (labels or optional):
        raise _question(columns, sample, labels, "label")
    return labels[0] if labels else None


def holds_ids(content: Content) -> bool:
    """Whether nearly every row has a value of its own."""
    return len(content.values) >= 50 and content.share_seen_once > NEARLY_ALL


def _is_varied_prose(content: Content) -> bool:
    return content.is_prose and not content.repeats


def _texts_by_content(names: Sequence[str], sample: Sample) -> list[str]:
    """List the columns that are most like a text: sentences, or else names, or else links."""
    contents = {
        name: sample.content(name)
        for name in names
        if name_key(name) not in LABELS and name_words(name)[-1] not in ID_WORDS
    }
    varied = {name: each for name, each in contents.items() if each.values and not each.repeats}
    return (
        [name for name, each in varied.items() if each.is_prose]
        or [
            name
            for name, each in contents.items()
            if each.kind == Kind.WORDS and not each.is_constant
            if name in varied or each.is_prose
        ]
        or [name for name, each in varied.items() if each.kind == Kind.LINK]
    )


def _may_be_text(content: Content, has_prose: bool) -> bool:
    """Whether a column's values bear out a text's name. They must, if another holds prose."""
    if content.is_small and content.values:
        return not has_prose or content.kind == Kind.WORDS
    if content.kind in (Kind.NUMBER, Kind.DATE, Kind.STRUCTURE) or content.is_constant:
        return False
    is_category = content.repeats and not content.is_prose and len(content.counts) <= MOST_STEPS
    return not has_prose or (
        bool(content.values) and content.kind == Kind.WORDS and not is_category
    )


def _may_be_title(content: Content) -> bool:
    return content.kind not in (Kind.NUMBER, Kind.DATE, Kind.STRUCTURE) or content.is_small


def _may_be_named_label(name: str, content: Content) -> bool:
    """Whether a column's values do not contradict a label's name."""
    if name_key(name) in RATINGS and content.kind == Kind.NUMBER:
        return len(content.counts) <= MOST_STEPS
    if name_key(name) in ("label", "labels"):  # with many classes, few of them repeat in a sample
        return not (holds_ids(content) and content.kind != Kind.WORDS)
    if not content.values or content.kind == Kind.DATE or content.is_quantity:
        return False
    return content.is_small or not (holds_ids(content) or _is_varied_prose(content))


def _is_label_by_content(name: str, content: Content) -> bool:
    words = name_words(name)
    is_id = words[-1] in ID_WORDS and words[0] not in LABELS
    is_count = words[-1] in COUNT_WORDS or words[0] in COUNT_WORDS
    is_split = SPLITS.issuperset(value.casefold() for value in content.counts)
    if is_id or is_count or is_split or content.is_quantity:
        return False
    return content.repeats and content.kind not in (Kind.DATE, Kind.LINK)


def _question(
    columns: ColumnNames, sample: Sample, candidates: Sequence[str], role: str
) -> TextrayError:
    """Make the error that asks for a column, with a sample of each candidate and its flag."""
    if not candidates:
        return columns.error(f"has no column that looks like the {role}", f"--{role}")
    shown = candidates[:MOST_SHOWN]
    flags = [f"--{role} {shlex.quote(columns.as_typed(name))}" for name in shown]
    width = max(map(len, flags))
    read = sample.labels if role == "label" else sample.content
    lines = [
        f"  {flag:{width}}  {read(name).examples()}"
        for flag, name in zip(flags, shown, strict=True)
    ]
    listed = list(map(repr, shown))
    if len(candidates) > len(shown):
        listed.append(f"{len(candidates) - len(shown)} more")
    names = f"{', '.join(listed[:-1])} and {listed[-1]}"
    how = "Choose with --text, once or more" if role == "text" else "Choose with --label"
    ask = f"{columns.file} has {names}, which could each be the {role}. {how}:"
    return TextrayError("\n".join([ask, *lines]))
