"""Each command's result, for people."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from textray.cli import survey, trained
from textray.cli.terminal import as_object, line, stdout, table
from textray.console import counted, duration, printable

if TYPE_CHECKING:
    from textray.corpus.prepared import Manifest
    from textray.inference.classifier import Prediction
    from textray.inference.occlusion import Span
    from textray.pipelines.embed import Embedded
    from textray.pipelines.export import Exported
    from textray.pipelines.score import Drift, Scores
    from textray.tracking.registry import Version
    from textray.vectors.probes import Findings

MOST_LABELS = 10
REVERSED, BRACKETS = ("\x1b[7m", "\x1b[27m"), ("[[", "]]")


def result(command: str, value: Any, options: Mapping[str, Any]) -> None:
    texts = options.get("texts", ())
    {
        "inspect": lambda: survey.survey(value),
        "prepare": lambda: prepared(value, options["out"]),
        "train": lambda: trained.training(value),
        "tune": lambda: trained.tuning(value),
        "evaluate": lambda: trained.evaluation(value, options.get("report")),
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
