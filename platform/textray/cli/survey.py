"""What `inspect` prints."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from textray.cli.terminal import line, table
from textray.console import counted

if TYPE_CHECKING:
    from textray.corpus.survey import Survey

BAR = 30


def survey(found: Survey) -> None:
    from textray.corpus.labels import MAX_CLASSES

    files = [
        (f.name + " (test set)" * f.held_out, f.format, " + ".join(f.text), f.label or "(none)")
        for f in found.files
    ]
    table(["file", "format", "text", "label"], files, most=10)
    rejected = sum(found.rejected.values())
    records = f"{found.rows + rejected:,} records"
    line(
        f"{records if found.complete else f'The first {records}'}: "
        f"{found.rows - found.duplicates:,} distinct, {found.duplicates:,} duplicates, "
        f"{rejected:,} rejected."
    )
    if not found.complete:
        line("Raise --sample to read more. `textray prepare` counts them all.")
    if found.conflicts:
        line(f"Texts with more than one label: {found.conflicts:,}")
    if found.star_titles:
        line(f'Automatic titles such as "Five Stars", blanked: {found.star_titles:,}')
    if len(found.labels) > MAX_CLASSES:
        line(f"{len(found.labels):,} labels are too many to train on. Check --label.")
    elif found.labels:
        _bars("label", found.labels)
    if found.rows:
        _texts(found)
    if rejected:
        line(f"Rejected: {counted(found.rejected)}. For example:")
        for reject in found.examples:
            text = f": {reject.text[:80]!r}" if reject.text else ""
            line(f"  {reject.source}, row {reject.row:,}, {reject.error}{text}")


def _texts(found: Survey) -> None:
    _bars("characters", {f"up to {most:,}": rows for most, rows in found.lengths.items()})
    cuts = ", ".join(f"{share:.1%} at {length}" for length, share in found.cut.items())
    line(f"Median length {found.median_length:,}. Texts cut: {cuts}.")
    lacking = f" It lacks, commonest first: {' '.join(found.uncovered)}" * bool(found.uncovered)
    coverage = math.floor(found.coverage * 1e4) / 1e4  # 100% only if it lacks none
    line(f"VDCNN's alphabet has {coverage:.2%} of the characters.{lacking}")
    line(f"Training would take encoder={found.encoder}.")


def _bars(title: str, counts: Mapping[str, int]) -> None:
    total, most = sum(counts.values()), max(counts.values())
    rows = [
        (name, f"{count:,}", f"{count / total:.1%}", "█" * round(BAR * count / most))
        for name, count in counts.items()
    ]
    table([title, ">rows", ">share", " "], rows)
