"""What the commands print on standard output: lines and tables for people, or one JSON object.

Progress and errors go to standard error instead, through `console.py`.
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

from textray import console, jobs
from textray.console import counted, duration, printable

if TYPE_CHECKING:
    from textray.corpus.prepared import Manifest
    from textray.inference.classifier import Prediction, Span
    from textray.pipelines.auto import Race
    from textray.pipelines.embed import Embedded
    from textray.pipelines.export import Exported
    from textray.pipelines.inspect import Survey
    from textray.pipelines.score import Drift, Scores
    from textray.pipelines.tune import Tuning
    from textray.report.evaluation import Evaluation
    from textray.run.publish import Training
    from textray.tracking.registry import Version
    from textray.vectors.probes import Findings, Score

MAX_ROWS = 30  # of a table
MAX_DRIFT_LABELS = 10
BAR_WIDTH = 30  # characters

# What goes before and after a span that drove a prediction, on a terminal and in a pipe.
REVERSE_VIDEO = ("\x1b[7m", "\x1b[27m")
BRACKETS = ("[[", "]]")

stdout = Console(markup=False, highlight=False, emoji=False)


def print_line(text: str = "") -> None:
    """Print one line, with any control characters spelt out."""
    print(printable(text), flush=True)


def print_table(
    headers: Sequence[str], rows: Sequence[Sequence[str]], max_rows: int = MAX_ROWS
) -> None:
    """Print a table's first rows, and how many more it has. `console.grid` reads the headers."""
    grid = console.grid(headers, rows[:max_rows])
    if len(rows) > max_rows:
        grid.caption = f"and {len(rows) - max_rows:,} more: see --json"
    stdout.print(grid)


def print_json(value: Any) -> None:
    """Print a value, with any dataclasses in it, as one line of JSON."""
    print(json.dumps(value, default=asdict))


def print_result(job: jobs.Job, result: Any) -> None:
    """Print what `api.run` returned for a job, for people."""
    match job:
        case jobs.InspectJob():
            print_survey(result)
        case jobs.PrepareJob():
            print_prepared(result, job.out)
        case jobs.TrainJob():
            print_training(result)
        case jobs.TuneJob():
            print_tuning(result)
        case jobs.EvaluateJob():
            print_evaluation(result, job.report)
        case jobs.ScoreJob():
            print_scores(result)
        case jobs.PredictJob():
            print_predictions(job.texts, result)
        case jobs.ExportJob():
            print_exported(result)
        case jobs.EmbedJob():
            print_embedded(result)
        case jobs.ProbeJob():
            print_findings(result)


def print_survey(survey: Survey) -> None:
    """Print what `inspect` found: the files, counts, labels, lengths and rejected rows."""
    from textray.corpus.labels import MAX_CLASSES

    files = []
    for file in survey.files:
        name = f"{file.name} ({file.split} set)" if file.held_out else file.name
        files.append((name, file.format, " + ".join(file.text), file.label or "(none)"))
    print_table(["file", "format", "text", "label"], files, max_rows=10)

    rejected = sum(survey.rejected.values())
    counts = (
        f"{survey.rows + rejected:,} records: {survey.rows - survey.duplicates:,} distinct, "
        f"{survey.duplicates:,} duplicates, {rejected:,} rejected."
    )
    if survey.complete:
        print_line(counts)
    else:
        print_line(f"The first {counts}")
        print_line("Raise --sample to read more. `textray prepare` counts them all.")
    if survey.conflicts:
        print_line(f"Texts with more than one label: {survey.conflicts:,}")
    if survey.star_titles:
        _print_blanked(survey.star_titles)
    if len(survey.labels) > MAX_CLASSES:
        print_line(f"{len(survey.labels):,} labels are too many to train on. Check --label.")
    elif survey.labels:
        _print_histogram("label", survey.labels)
    if survey.rows:
        _print_lengths_and_alphabet(survey)
    if rejected:
        print_line(f"Rejected: {counted(survey.rejected)}. For example:")
        for reject in survey.examples:
            text = f": {reject.text[:80]!r}" if reject.text else ""
            print_line(f"  {reject.source}, row {reject.row:,}, {reject.error}{text}")


def print_prepared(manifest: Manifest, out: str) -> None:
    """Print a prepared corpus's labels and splits, and the command that trains on it."""
    rows = [(label, f"{count:,}") for label, count in manifest.labels.items()]
    print_table(["label", ">rows"], rows)
    print_line(manifest.summary())
    print_line(f"Next: textray train {shlex.quote(out)}")


def print_training(run: Training) -> None:
    """Print a new model's metrics, how it compares with the champion, and its version."""
    if race := getattr(run, "race", None):
        _print_leaderboard(race)
    _print_metrics("Validation", run.validation, by_class=run.test is None)
    if run.int8_accuracy is not None:
        print_line(f"With --precision int8, validation accuracy is {run.int8_accuracy:.2%}.")
    if run.test:
        _print_metrics("Test", run.test)
    if champion := run.rival:
        print_line(
            f"The champion, {champion.model}, on the same validation rows: accuracy "
            f"{champion.validation.accuracy:.2%}, against {run.validation.accuracy:.2%} now."
        )
        if champion.validation.overlap and champion.validation.overlap.rows:
            print_line(f"  That flatters the champion. {champion.validation.overlap}")
    version = f"{run.name}@{run.version}"
    print_line(f"Registered {version} ({run.family}) after {duration(run.seconds)}.")
    if run.champion:
        print_line(f'It is the champion. Try: textray predict {run.name} "some text"')
    else:
        print_line(f"The champion is unchanged. To switch: textray models promote {version}")


def print_tuning(search: Tuning) -> None:
    """Print a search's trials, its winner, and the job file that trains the winner again."""
    from textray.search.report import trials_table
    from textray.search.space import describe
    from textray.search.trials import within_noise

    best, *others = search.trials
    print_table(*trials_table(search.trials, stdout.width))
    print_line(f"Accuracy is on {search.validation.rows:,} validation rows, with its 95% interval.")
    for trial in others[:MAX_ROWS]:
        if trial.reason:
            print_line(f"Trial {trial.number} {trial.status}. {trial.reason}")
    if search.untried:
        print_line(f"Points of the grid that were not tried: {search.untried:,}.")
    print_line(f"Trial {best.number} wins: {describe(best.params)}.")
    finished = [trial for trial in others if trial.status == "finished"]
    if finished:
        close = sum(within_noise(best, trial) for trial in finished)
        print_line(
            f"Other finished trials within the noise of its accuracy: {close} of {len(finished)}."
        )
    if best.status != "finished":
        print_line(
            f"It was {best.status_text} of its training. The job below trains it to the end."
        )
    if search.sample:
        print_line(f"It saw a sample of {search.sample:,} rows. The job below trains it on all.")
    print_training(search)
    print_line(f"Pictures: {search.pictures[0].rpartition('/')[0]}")
    print_line(f"To train with its settings: textray run {shlex.quote(search.job_file)}")


def print_evaluation(evaluation: Evaluation, report: str | None) -> None:
    """Print the metrics, and the precision and coverage at each confidence threshold."""
    _print_metrics("Evaluation", evaluation)
    rows = [
        (f"{threshold.confidence:.2f}", f"{threshold.precision:.1%}", f"{threshold.coverage:.1%}")
        for threshold in evaluation.thresholds
    ]
    print_table([">confidence at least", ">precision", ">coverage"], rows)
    if report:
        print_line(f"Report: {report}")


def print_scores(scores: Scores) -> None:
    """Print how many rows `score` wrote, how many have an error, and their drift."""
    if scores.new_rows:
        line = f"Wrote {scores.new_rows:,} rows to {scores.out} in {duration(scores.seconds)}."
        if scores.rows > scores.new_rows:
            line += f" It now holds {scores.rows:,}."
        print_line(line)
    else:
        print_line(f"Nothing new to score. {scores.out} holds {scores.rows:,} rows.")
    if scores.errors:
        print_line(f"Rows with an error in place of a prediction: {counted(scores.rejected)}")
    if scores.star_titles:
        _print_blanked(scores.star_titles)
    if scores.drift:
        print_drift(scores.drift)


def print_drift(drift: Drift) -> None:
    """Print the scored rows' statistics, beside those from training if the model has them."""
    headers = [" ", ">scored now"]
    columns = [drift.scored]
    if drift.training:
        headers.append(">in training")
        columns.append(drift.training)

    def largest_share(label: str) -> float:
        return max(column.labels[label] for column in columns)

    labels = sorted(drift.scored.labels, key=largest_share, reverse=True)
    shares = {
        f"predicted {label}": [column.labels[label] for column in columns]
        for label in labels[:MAX_DRIFT_LABELS]
    }
    if rest := labels[MAX_DRIFT_LABELS:]:
        shares[f"the {len(rest):,} other labels"] = [
            sum(column.labels[label] for label in rest) for column in columns
        ]
    shares["mean confidence"] = [column.confidence for column in columns]
    shares["characters cut"] = [column.cut for column in columns]
    if drift.training:
        shares["characters unknown"] = [column.unknown or 0 for column in columns]

    rows = [(name, *(f"{share:.1%}" for share in values)) for name, values in shares.items()]
    print_table(headers, rows)
    if drift.departures:
        print_line(f"Unlike training, these rows have: {', '.join(drift.departures)}.")
        print_line("Check --text, and that the model suits their language and subject.")


def print_predictions(texts: Iterable[str | None], predictions: Iterable[Prediction]) -> None:
    """Print a line for each text: label, confidence and text, with tabs so that it can be piped."""
    for text, answer in zip(texts, predictions, strict=True):
        marked = _with_spans_marked(text or "", getattr(answer, "spans", []))
        if answer.error:
            print(f"({answer.error})\t\t{marked}")
        else:
            print(f"{printable(answer.prediction or '')}\t{answer.confidence:.3f}\t{marked}")


def print_exported(exported: Exported) -> None:
    """Print the files that `export` wrote, and a command that runs them."""
    print_line(f"Wrote {exported.model} to {exported.out}: {', '.join(exported.files)}.")
    if exported.format == "onnx":
        command = f"python {shlex.quote(exported.out.rstrip('/') + '/predict.py')}"
    else:
        command = f"textray predict {shlex.quote(exported.out)}"
    print_line(f'Try: {command} "some text"')


def print_embedded(embedded: Embedded) -> None:
    """Print how good the new vectors are, and the command that trains a model on them."""
    print_findings(embedded)
    phrases = f", {embedded.phrases:,} of them phrases," if embedded.phrases else ""
    print_line(
        f"Wrote {embedded.words:,} words{phrases} in {embedded.dimensions} dimensions "
        f"to {embedded.out}, after {duration(embedded.seconds)}."
    )
    use = "doccnn --set sentences" if embedded.method == "skipthought" else "kimcnn --set vectors"
    print_line(f"Next: textray train DATA --model {use}={shlex.quote(embedded.out)}")


def print_findings(findings: Findings) -> None:
    """Print each word's nearest neighbours, and any scores on analogies and WordSim."""
    rows = [
        (word, "(it has no vector)" if nearest is None else " ".join(nearest))
        for word, nearest in findings.neighbours.items()
    ]
    print_table(["word", "~nearest"], rows, max_rows=len(rows))
    if findings.analogies:
        _print_probe_score("Analogies: accuracy", findings.analogies, ".1%")
    if findings.wordsim:
        _print_probe_score("WordSim: Spearman's correlation", findings.wordsim, ".3f")


def print_versions(versions: Sequence[Version]) -> None:
    """Print a table of every registered version."""
    if not versions:
        print_line("No models yet. Train one: textray train DATA, or textray demo")
        return
    rows = [
        (
            f"{version.name}@{version.version}",
            ", ".join(version.aliases),
            version.family,
            f"{version.validation_accuracy:.2%}",
            version.created,
        )
        for version in versions
    ]
    print_table(["model", "aliases", "family", ">validation", "created"], rows, max_rows=len(rows))


def _print_lengths_and_alphabet(survey: Survey) -> None:
    lengths = {f"up to {length:,}": rows for length, rows in survey.lengths.items()}
    _print_histogram("characters", lengths)
    cuts = ", ".join(f"{share:.1%} at {length}" for length, share in survey.cut.items())
    print_line(f"Median length {survey.median_length:,}. Texts cut: {cuts}.")

    coverage = math.floor(survey.coverage * 1e4) / 1e4  # 100% only if it lacks none
    line = f"VDCNN's alphabet has {coverage:.2%} of the characters."
    if survey.uncovered:
        line += f" It lacks, commonest first: {' '.join(survey.uncovered)}"
    print_line(line)
    print_line(f"Training would take encoder={survey.encoder}.")


def _print_histogram(title: str, counts: Mapping[str, int]) -> None:
    total = sum(counts.values())
    largest = max(counts.values())
    rows = [
        (name, f"{count:,}", f"{count / total:.1%}", "█" * round(BAR_WIDTH * count / largest))
        for name, count in counts.items()
    ]
    print_table([title, ">rows", ">share", " "], rows)


def _print_leaderboard(race: Race) -> None:
    from textray.search.report import with_margin

    winner, *others = race.leaderboard
    rows = []
    for entry in race.leaderboard:
        remark = ""
        if entry is winner:
            remark = "wins"
        elif entry.ties:
            remark = "ties, slower"
        accuracy = with_margin(entry.accuracy, entry.interval)
        speed = f"{entry.rows_per_second:,.0f}"
        rows.append((entry.model, accuracy, f"{entry.log_loss:.3f}", speed, remark))
    print_table(["~model", ">accuracy", ">log loss", ">rows/s", " "], rows)

    held_out = "the validation split"
    if race.folds:
        folds = "1 fold" if race.folds == 1 else f"{race.folds} folds"
        held_out += f" and {folds} of the training rows"
    print_line(f"Measured on {race.held_out_rows:,} held-out rows: {held_out}.")
    if any(entry.ties for entry in others):
        print_line(f"{winner.model} is the fastest of those that tie within the noise.")
    elif others:
        print_line(f"Compared row by row, {winner.model} is clearly ahead.")

    by_reason = defaultdict(list)
    for family, reason in race.skipped.items():
        by_reason[reason].append(family)
    for reason, families in by_reason.items():
        print_line(f"Skipped {', '.join(families)}: {reason}.")
    print_line()


def _print_metrics(title: str, evaluation: Evaluation, by_class: bool = True) -> None:
    low, high = evaluation.interval
    print_line(
        f"{title}: accuracy {evaluation.accuracy:.2%} on {evaluation.rows:,} rows "
        f"(95% interval {low:.1%} to {high:.1%}),"
    )
    print_line(
        f"  macro F1 {evaluation.macro_f1:.3f}, log loss {evaluation.log_loss:.3f}, "
        f"calibration error {evaluation.ece:.3f}"
    )
    if by_class:
        rows = [
            (label, f"{c.rows:,}", f"{c.precision:.3f}", f"{c.recall:.3f}", f"{c.f1:.3f}")
            for label, c in evaluation.classes.items()
        ]
        print_table(["label", ">rows", ">precision", ">recall", ">F1"], rows)
    if evaluation.unknown_labels:
        unknown = ", ".join(evaluation.unknown_labels[:MAX_ROWS])
        print_line(f"Labels that the model lacks, counted as errors: {unknown}")
    if evaluation.overlap and evaluation.overlap.rows:
        print_line(str(evaluation.overlap))
    if evaluation.rejected:
        print_line(f"Rows left out: {counted(evaluation.rejected)}")


def _print_probe_score(title: str, score: Score, number_format: str) -> None:
    value = "unknown" if score.value is None else format(score.value, number_format)
    print_line(f"{title} {value}, on the {score.answered:,} of {score.asked:,} whose words it has.")


def _with_spans_marked(text: str, spans: Sequence[Span]) -> str:
    opening, closing = REVERSE_VIDEO if stdout.color_system else BRACKETS
    parts = []
    position = 0
    for span in spans:
        parts += [printable(text[position : span.start]), opening, printable(span.text), closing]
        position = span.end
    return "".join(parts) + printable(text[position:])


def _print_blanked(count: int) -> None:
    from textray.corpus.amazon import describe_blanked  # it imports pyarrow

    print_line(describe_blanked(count))
