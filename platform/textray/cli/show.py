"""Results on standard output: for people, or as one JSON object."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rich.console import Console

from textray import console
from textray.console import counted, duration, printable

if TYPE_CHECKING:
    from textray.corpus.prepared import Manifest
    from textray.inference.classifier import Prediction
    from textray.pipelines.embed import Embedded
    from textray.pipelines.score import Scores
    from textray.pipelines.train import Training
    from textray.pipelines.tune import Tuning
    from textray.tracking.registry import Version
    from textray.training.metrics import Metrics
    from textray.vectors.probes import Findings

MOST_CLASSES = 30

stdout = Console(markup=False, highlight=False, emoji=False)


def result(command: str, value: Any, options: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        as_object({"predictions": value} if command == "predict" else value)
    elif command == "prepare":
        prepared(value, options["out"])
    elif command == "predict":
        texts = options["texts"]
        predictions([texts] if isinstance(texts, str) else texts, value)
    elif command == "train":
        training(value)
    elif command == "tune":
        tuning(value)
    elif command == "score":
        scores(value)
    elif command == "embed":
        embedded(value)
    elif command == "probe":
        findings(value)
    else:
        metrics("Evaluation", value)


def prepared(manifest: Manifest, out: str) -> None:
    table(["label", ">rows"], [(label, f"{rows:,}") for label, rows in manifest.labels.items()])
    line(manifest.summary())
    line(f"Next: textray train {shlex.quote(out)}")


def training(run: Training) -> None:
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
    line(f"Registered {version} after {duration(run.seconds)}.")
    if run.champion:
        line(f'It is the champion. Try: textray predict {run.name} "some text"')
    else:
        line(f"The champion is unchanged. To switch: textray models promote {version}")


def tuning(search: Tuning) -> None:
    from textray.search import leaderboard
    from textray.search.space import describe
    from textray.search.trials import within_noise

    best, *others = search.trials
    table(*leaderboard.table(search.trials, stdout.width))
    line(f"Accuracy is on {search.validation.rows:,} validation rows, with its 95% interval.")
    for trial in filter(lambda trial: trial.reason, others[:MOST_CLASSES]):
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


def metrics(title: str, measured: Metrics, by_class: bool = True) -> None:
    line(
        f"{title}: accuracy {measured.accuracy:.2%} on {measured.rows:,} rows, macro F1 "
        f"{measured.macro_f1:.3f}, log loss {measured.log_loss:.3f}, ECE {measured.ece:.3f}"
    )
    if by_class:
        rows = [
            (label, f"{c.rows:,}", f"{c.precision:.3f}", f"{c.recall:.3f}", f"{c.f1:.3f}")
            for label, c in measured.classes.items()
        ]
        table(["label", ">rows", ">precision", ">recall", ">F1"], rows)
    if unknown := measured.unknown_labels:
        line(f"Labels that the model lacks, counted as errors: {', '.join(unknown[:MOST_CLASSES])}")
    if measured.rejected:
        line(f"Rows left out: {counted(measured.rejected)}")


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
        print(f"{verdict}\t{printable(text)}")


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


def line(text: str = "") -> None:
    print(printable(text), flush=True)


def table(headers: Sequence[str], rows: Sequence[Sequence[str]], most: int = MOST_CLASSES) -> None:
    grid = console.grid(headers, rows[:most])
    if len(rows) > most:
        grid.caption = f"and {len(rows) - most:,} more: see --json"
    stdout.print(grid)


def as_object(value: Any) -> None:
    print(json.dumps(value, default=asdict))
