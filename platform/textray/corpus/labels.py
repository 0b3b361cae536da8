"""Labels: one class however it is spelt, such as `5`, `5.0` and ` 5 `, or `Good` and `good`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import pyarrow as pa

from textray.errors import require

MAX_CLASSES = 2000


def tidy(label: str) -> str | None:
    """Return a label as it is stored, or None for a blank or a spreadsheet's mark of no value."""
    label = " ".join(unicodedata.normalize("NFC", label).split())
    if re.fullmatch(r"-?\d{1,15}([.,]0|\.0+|(\.\d+)?E\+\d\d)", label):
        label = f"{float(label.replace(',', '.')):.15g}"
    return None if re.fullmatch(r"|NaN|#N/A|#[A-Z/0]+[!?]", label) else label


def named(label: str | None, class_names: Sequence[str], file: str) -> str | None:
    """Turn a class number of Zhang's format into its name. Any other label stays as it is."""
    if not (class_names and label and label.isdecimal()):
        return label
    require(
        1 <= int(label) <= len(class_names),
        f"{file} has class {label}, but classes.txt names classes 1 to {len(class_names)}. "
        "Number the classes from 1, or mend classes.txt.",
    )
    return class_names[int(label) - 1]


def numbered(label: str | None, names: Sequence[str]) -> str | None:
    """Turn a class number from 0 into its name, as Hugging Face counts. There, -1 is no label."""
    if names and label == "-1":
        return None
    if label and label.isdecimal() and int(label) < len(names):
        return tidy(names[int(label)])
    return label


def relabel(labels: pa.Array, rename: Callable[[str], str | None]) -> pa.Array:
    """Apply `rename` once to each distinct label."""
    encoded = labels.dictionary_encode()
    return pa.array(map(rename, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def spelt_as(classes: Iterable[str]) -> Callable[[str], str]:
    """Return a function that gives a label the spelling that it has in `classes`, if any."""

    def key(label: str) -> str:
        return unicodedata.normalize("NFKC", label).casefold()

    spellings = {key(name): name for name in classes}
    return lambda label: spellings.get(key(label), label)


def merge(counts: Mapping[str, int]) -> dict[str, int]:
    """Add up the counts of each class under its commonest spelling, and sort by `order`."""
    respell = spelt_as(sorted(counts, key=lambda label: (counts[label], label)))
    merged: Counter[str] = Counter()
    for label, count in counts.items():
        merged[respell(label)] += count
    return {label: merged[label] for label in sorted(merged, key=order)}


def order(label: str) -> tuple[bool, float, str]:
    """Return a label's sort key: numbers first, in numeric order, then the rest by name."""
    numeric = re.fullmatch(r"-?\d+(\.\d+)?", label)
    return not numeric, float(label) if numeric else 0, label.casefold()


def check_count(classes: Sequence[str], column: str | None) -> None:
    """Refuse fewer than two classes, or more than MAX_CLASSES."""
    require(classes, "No usable rows: each needs a text and a label. Check --text and --label.")
    require(
        len(classes) > 1,
        f"Every row has the label {classes[0]!r}, and a classifier needs two classes. "
        f"Add rows of another, or pass --label if {column!r} is the wrong column.",
    )
    require(
        len(classes) <= MAX_CLASSES,
        f"Column {column!r} has over {MAX_CLASSES:,} different values, which is the limit for "
        "classes. Pass --label if it is the wrong column.",
    )


def check_overlap(found: Iterable[str], classes: Sequence[str], file: str) -> None:
    """Refuse a file with none of the model's labels. Its accuracy of 0 would say nothing."""
    found = sorted(found, key=order)
    require(found, f"No usable rows in {file}: each needs a text and a label.")
    require(
        set(map(spelt_as(classes), found)) & set(classes),
        f"The labels in {file} ({', '.join(found[:5])}) are none of the training labels "
        f"({', '.join(classes[:5])}). Check --label.",
    )
