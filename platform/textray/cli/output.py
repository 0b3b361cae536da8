"""Lines, tables and JSON on standard output.

What `inspect` prints.

What `train`, `tune` and `evaluate` print.

Each command's result, for people.
"""

from __future__ import annotations

import json
import math
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rich.console import Console

from textray import console
from textray.console import counted, duration, printable

if TYPE_CHECKING:
    from textray.corpus.prepared import Manifest
    from textray.inference.classifier import Prediction, Span
    from textray.pipelines.embed import Embedded
    from textray.pipelines.export import Exported
    from textray.pipelines.inspect import Survey
    from textray.pipelines.race.course import Race
    from textray.pipelines.score import Drift, Scores
    from textray.pipelines.train import Training
    from textray.pipelines.tune import Tuning
    from textray.report.evaluation import Evaluation
    from textray.tracking.registry import Version
    from textray.vectors.probes import Findings

MOST_ROWS = 30

stdout = Console(markup=False, highlight=False, emoji=False)


def line(text: str = "") -> None:
    print(printable(text), flush=True)


def table(headers: Sequence[str], rows: Sequence[Sequence[str]], most: int = MOST_ROWS) -> None:
    grid = console.grid(headers, rows[:most])
    if len(rows) > most:
        grid.caption = f"and {len(rows) - most:,} more: see --json"
    stdout.print(grid)


def as_object(value: Any) -> None:
    print(json.dumps(value, default=asdict))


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
    from textray.search.trials import with_margin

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
    from textray.search import trials
    from textray.search.space import describe
    from textray.search.trials import within_noise

    best, *others = search.trials
    table(*trials.table(search.trials, stdout.width))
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


MOST_LABELS = 10
REVERSED, BRACKETS = ("\x1b[7m", "\x1b[27m"), ("[[", "]]")


def result(command: str, value: Any, options: Mapping[str, Any]) -> None:
    texts = options.get("texts", ())
    {
        "inspect": lambda: survey(value),
        "prepare": lambda: prepared(value, options["out"]),
        "train": lambda: training(value),
        "tune": lambda: tuning(value),
        "evaluate": lambda: evaluation(value, options.get("report")),
        "score": lambda: scores(value),
        "predict": lambda: predictions([texts] if isinstance(texts, str) else texts, value),
        "export": lambda: exported(value),
        "embed": lambda: embedded(value),
        "probe": lambda: findings(value),
    }[command]()


def prepared(manifest: Manifest, out: str) -> None:
    table(["label", ">rows"], [(label, f"{rows:,}") for label, rows in manifest.labels.items()])
    line(manifest.summary())
    line(f"Next: textray train {shlex.quote(out)}")


def scores(scored: Scores) -> None:
    held = f" It now holds {scored.rows:,}." * (scored.rows > scored.new_rows)
    if scored.new_rows:
        line(f"Wrote {scored.new_rows:,} rows to {scored.out} in {duration(scored.seconds)}.{held}")
    else:
        line(f"Nothing new to score. {scored.out} holds {scored.rows:,} rows.")
    if scored.errors:
        line(f"Rows with an error in place of a prediction: {counted(scored.rejected)}")
    if scored.star_titles:
        line(f'Automatic titles such as "Five Stars", blanked: {scored.star_titles:,}')
    if scored.drift:
        drift(scored.drift)


def drift(found: Drift) -> None:
    sides = list(filter(None, (found.scored, found.training)))
    labels = sorted(found.scored.labels, key=lambda label: -max(s.labels[label] for s in sides))
    shares = {
        f"predicted {label}": [s.labels[label] for s in sides] for label in labels[:MOST_LABELS]
    }
    if rest := labels[MOST_LABELS:]:
        shares[f"the {len(rest):,} other labels"] = [
            sum(map(s.labels.__getitem__, rest)) for s in sides
        ]
    shares["mean confidence"] = [side.confidence for side in sides]
    shares["characters cut"] = [side.cut for side in sides]
    if found.training:
        shares["characters unknown"] = [side.unknown or 0 for side in sides]
    rows = [(name, *(f"{share:.1%}" for share in values)) for name, values in shares.items()]
    table([" ", ">scored now", ">in training"][: 1 + len(sides)], rows)
    if found.departures:
        line(f"Unlike training, these rows have: {', '.join(found.departures)}.")
        line("Check --text, and that the model suits their language and subject.")


def exported(made: Exported) -> None:
    line(f"Wrote {made.model} to {made.out}: {', '.join(made.files)}.")
    run = f"textray predict {shlex.quote(made.out)}"
    if made.format == "onnx":
        run = f"python {shlex.quote(made.out.rstrip('/') + '/predict.py')}"
    line(f'Try: {run} "some text"')


def embedded(made: Embedded) -> None:
    findings(made)
    phrases = f", {made.phrases:,} of them phrases," * bool(made.phrases)
    line(
        f"Wrote {made.words:,} words{phrases} in {made.dimensions} dimensions to {made.out}, "
        f"after {duration(made.seconds)}."
    )
    use = "doccnn --set sentences" if made.method == "skipthought" else "kimcnn --set vectors"
    line(f"Next: textray train DATA --model {use}={shlex.quote(made.out)}")


def findings(found: Findings) -> None:
    rows = [
        (word, "(it has no vector)" if near is None else " ".join(near))
        for word, near in found.neighbours.items()
    ]
    table(["word", "~nearest"], rows, most=len(rows))
    for title, form, score in (
        ("Analogies: accuracy", ".1%", found.analogies),
        ("WordSim: Spearman's correlation", ".3f", found.wordsim),
    ):
        if score:
            value = "unknown" if score.value is None else format(score.value, form)
            line(
                f"{title} {value}, on the {score.answered:,} of {score.asked:,} whose words it has."
            )


def predictions(texts: Iterable[str], predicted: Iterable[Prediction]) -> None:
    """One line a text, with tabs, so that it can be piped on."""
    for text, p in zip(texts, predicted, strict=True):
        verdict = (
            f"({p.error})\t" if p.error else f"{printable(p.prediction or '')}\t{p.confidence:.3f}"
        )
        print(f"{verdict}\t{_marked(text, getattr(p, 'spans', []))}")


def _marked(text: str, spans: Sequence[Span]) -> str:
    (opening, closing), at = REVERSED if stdout.color_system else BRACKETS, 0
    parts: list[str] = []
    for span in spans:
        parts += printable(text[at : span.start]), opening, printable(span.text), closing
        at = span.end
    return "".join(parts) + printable(text[at:])


def versions(found: Sequence[Version], as_json: bool) -> None:
    if as_json:
        as_object({"models": found})
    elif not found:
        line("No models yet. Train one: textray train DATA, or textray demo")
    else:
        rows = [
            (
                f"{v.name}@{v.version}",
                ", ".join(v.aliases),
                v.family,
                f"{v.validation_accuracy:.2%}",
                v.created,
            )
            for v in found
        ]
        table(["model", "aliases", "family", ">validation", "created"], rows, most=len(rows))


def promoted(version: Version, alias: str, as_json: bool) -> None:
    if as_json:
        as_object(version)
    else:
        line(f"{version.name}@{alias} is now version {version.version}.")
