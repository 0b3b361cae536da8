"""When a file has so many rejected records that training must stop, and what to advise then."""

import math
from collections import Counter
from collections.abc import Mapping

from textray.console import counted
from textray.corpus.chunks import NO_LABEL, UNWANTED
from textray.errors import TextrayError
from textray.text.normalise import NO_TEXT

BLANK = (NO_TEXT, NO_LABEL)  # such records were read rightly, however many they are
MOST_MALFORMED = 0.5  # the share past which even a small file was probably misread
FEW = 10  # malformed records, which say nothing about a file unless they are most of it


def check_files(
    usable: Mapping[str, int], rejected: Mapping[str, Counter[str]], max_errors: float
) -> None:
    """Check each file's rejects, the worst file first, so that the advice suffices for all."""

    def badness(file: str) -> tuple[bool, float]:
        records = usable[file] + rejected[file].total()
        return not usable[file], malformed(rejected[file]).total() / max(records, 1)

    for file in sorted(rejected, key=badness, reverse=True):
        check_rejects(file, usable[file], rejected[file], max_errors)


def check_rejects(file: str, usable: int, rejected: Counter[str], max_errors: float) -> None:
    """Refuse a file that has no usable record, or too many malformed ones."""
    records = usable + rejected.total()
    if not records or max_errors == 1:
        return
    faults = malformed(rejected)
    if not usable and not any(rejected[reason] for reason in UNWANTED):
        raise TextrayError(
            f"No usable rows in {file} ({counted(rejected)}). "
            f"{_advice(rejected) or 'Check --text and --label, or leave the file out.'}"
        )

    count = faults.total()
    share = count / records
    if share > max_errors and (count > FEW or share > MOST_MALFORMED):
        advice = _advice(faults) or (
            "It may be misread, and the rest no fair sample: `textray inspect` shows examples."
        )
        enough = math.ceil(100 * count / records) / 100
        raise TextrayError(
            f"{count:,} of the {records:,} records in {file} are malformed ({counted(faults)}). "
            f"{advice} To train on the others alone, pass --set max_errors={enough:g}."
        )


def malformed(rejected: Counter[str]) -> Counter[str]:
    """Return the counts of the records that could not be read, out of all that were rejected."""
    return Counter({why: n for why, n in rejected.items() if why not in (*BLANK, *UNWANTED)})


def _advice(rejected: Counter[str]) -> str | None:
    """Return the advice that the commonest reason calls for, if it has its own."""
    [(reason, _)] = rejected.most_common(1)
    if reason == "several labels":
        return "textray trains on one label a row: give each row one."
    if reason.startswith("bytes that are not"):
        return "If the whole file is in another encoding, name that with --encoding."
    return None
