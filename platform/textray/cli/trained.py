"""What `train`, `tune` and `evaluate` print."""

from __future__ import annotations

import shlex
from collections import defaultdict
from typing import TYPE_CHECKING

from textray.cli import terminal
from textray.cli.terminal import MOST_ROWS, line, table
from textray.console import counted, duration

if TYPE_CHECKING:
    from textray.pipelines.race.course import Race
    from textray.pipelines.train import Training
    from textray.pipelines.tune import Tuning
    from textray.report.review import Evaluation


def training(run: Training) -> None:
    if held := getattr(run, "race", None):
        race(held)
    metrics("Validation", run.validation, by_class=run.test is None)
    if run.int8_accuracy is not None:
        line(f"With --precision int8, validation accuracy is {run.int8_accuracy:.2%}.")
    if run.test:
        metrics("Test", run.test)
    if rival := run.rival:
        line(
            f"The champion, {rival.model}, on the same validation rows: "
            f"accuracy {rival.validation.accuracy:.2%}, against {run.validation.accuracy:.2%} now."
        )
    version = f"{run.name}@{run.version}"
    line(f"Registered {version} ({run.family}) after {duration(run.seconds)}.")
    if run.champion:
        line(f'It is the champion. Try: textray predict {run.name} "some text"')
    else:
        line(f"The champion is unchanged. To switch: textray models promote {version}")


def race(held: Race) -> None:
    from textray.search.leaderboard import with_margin

    winner, *others = held.leaderboard
    rows = [
        (
            each.model,
            with_margin(each.accuracy, each.interval),
            f"{each.log_loss:.3f}",
            f"{each.rows_per_second:,.0f}",
            "wins" if each is winner else "ties, slower" if each.ties else "",
        )
        for each in held.leaderboard
    ]
    table(["~model", ">accuracy", ">log loss", ">rows/s", " "], rows)
    folds = f" and {held.folds} fold{'s' * (held.folds > 1)} of the training rows" * bool(
        held.folds
    )
    line(f"Measured on {held.held_out_rows:,} held-out rows: the validation split{folds}.")
    if any(each.ties for each in others):
        line(f"{winner.model} is the fastest of those that tie within the noise.")
    elif others:
        line(f"Compared row by row, {winner.model} is clearly ahead.")
    by_reason = defaultdict(list)
    for family, reason in held.skipped.items():
        by_reason[reason].append(family)
    for reason, families in by_reason.items():
        line(f"Skipped {', '.join(families)}: {reason}.")
    line()


def evaluation(measured: Evaluation, report: str | None) -> None:
    metrics("Evaluation", measured)
    rows = [
        (f"{t.confidence:.2f}", f"{t.precision:.1%}", f"{t.coverage:.1%}")
        for t in measured.thresholds
    ]
    table([">confidence at least", ">precision", ">coverage"], rows)
    if report:
        line(f"Report: {report}")


def tuning(search: Tuning) -> None:
    from textray.search import leaderboard
    from textray.search.space import describe
    from textray.search.trials import within_noise

    best, *others = search.trials
    table(*leaderboard.table(search.trials, terminal.stdout.width))
    line(f"Accuracy is on {search.validation.rows:,} validation rows, with its 95% interval.")
    for trial in filter(lambda trial: trial.reason, others[:MOST_ROWS]):
        line(f"Trial {trial.number} {trial.status}. {trial.reason}")
    if search.untried:
        line(f"Points of the grid that were not tried: {search.untried:,}.")
    line(f"Trial {best.number} wins: {describe(best.params)}.")
    if rivals := [trial for trial in others if trial.status == "finished"]:
        close = sum(within_noise(best, trial) for trial in rivals)
        line(f"Other finished trials within the noise of its accuracy: {close} of {len(rivals)}.")
    if best.status != "finished":
        line(f"It was {best.standing} of its training. The job below trains it to the end.")
    if search.sample:
        line(f"It saw a sample of {search.sample:,} rows. The job below trains it on all.")
    training(search)
    line(f"Pictures: {search.pictures[0].rpartition('/')[0]}")
    line(f"To train with its settings: textray run {shlex.quote(search.job_file)}")


def metrics(title: str, measured: Evaluation, by_class: bool = True) -> None:
    low, high = measured.interval
    line(
        f"{title}: accuracy {measured.accuracy:.2%} on {measured.rows:,} rows "
        f"(95% interval {low:.1%} to {high:.1%}),"
    )
    line(
        f"  macro F1 {measured.macro_f1:.3f}, log loss {measured.log_loss:.3f}, "
        f"calibration error {measured.ece:.3f}"
    )
    if by_class:
        rows = [
            (label, f"{c.rows:,}", f"{c.precision:.3f}", f"{c.recall:.3f}", f"{c.f1:.3f}")
            for label, c in measured.classes.items()
        ]
        table(["label", ">rows", ">precision", ">recall", ">F1"], rows)
    if unknown := measured.unknown_labels:
        line(f"Labels that the model lacks, counted as errors: {', '.join(unknown[:MOST_ROWS])}")
    if measured.overlap and measured.overlap.rows:
        line(str(measured.overlap))
    if measured.rejected:
        line(f"Rows left out: {counted(measured.rejected)}")
