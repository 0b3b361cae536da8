"""Why a record is left out, and how many of those show that a file was misread."""

from collections import Counter

from textray.console import counted
from textray.errors import require
from textray.text.normalise import NO_TEXT

NO_LABEL = "no label"
NEUTRAL, TOO_SHORT, TOO_LONG = "3 stars", "too short a text", "too long a text"
UNWANTED = (NEUTRAL, TOO_SHORT, TOO_LONG)  # by the user's own choice

MOST_REJECTED = 0.5
FEW = 10  # malformed records, which say nothing about a file however small it is


def check(file: str, usable: int, rejected: Counter[str], max_errors: float) -> None:
    faults = Counter({reason: n for reason, n in rejected.items() if reason not in UNWANTED})
    records, advice = usable + rejected.total(), "`textray inspect` shows examples"
    require(
        faults.total() <= max(MOST_REJECTED, max_errors) * records,
        f"Most of {file} is unusable ({counted(faults)}), so it was probably misread. "
        f"Check --text and --label, or remove those rows: {advice}.",
    )
    malformed = faults.total() - faults[NO_TEXT] - faults[NO_LABEL]
    require(
        malformed <= max(max_errors * records, FEW),
        f"{malformed:,} of the {records:,} records in {file} are malformed ({counted(faults)}), "
        f"so the rest may be no fair sample. Mend the file ({advice}), or raise max_errors "
        f"from {max_errors} with --set.",
    )
