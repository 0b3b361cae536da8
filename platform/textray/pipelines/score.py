"""`score`: files to a folder of Parquet parts, which holds each of their records exactly once."""

import time
from dataclasses import dataclass, replace

from textray import cluster
from textray.cluster.backend import SharedPath
from textray.cluster.failures import FileFailure
from textray.cluster.scorers import Scorers
from textray.console import say
from textray.corpus import sources
from textray.corpus.chunks import PendingChunks
from textray.corpus.discovery import PARTS, SUCCESS, Skip
from textray.corpus.prepared import Prepared
from textray.corpus.sources import Source, paths_of
from textray.errors import TextrayError
from textray.inference.config import StoredModel
from textray.inference.drift import DriftSums, Profile
from textray.jobs import ScoreJob
from textray.scoring.manifest import Conflict, Plan, ScoreManifest, make_plan
from textray.scoring.parts import score_chunk
from textray.scoring.writer import Failures, Writer
from textray.storage import paths
from textray.storage.folders import Output
from textray.tracking.references import load_model


@dataclass(frozen=True)
class Drift:
    """How the rows that were scored differ from those that the model was trained on."""

    scored: Profile  # of this run's rows
    training: Profile | None  # a model of format version 4 or earlier has none
    departures: list[str]


@dataclass(frozen=True)
class Scores:
    """The result of `score`. All but `new_rows` and `drift` count the whole folder."""

    out: str
    model: str
    rows: int
    new_rows: int
    errors: int
    rejected: dict[str, int]  # the errors, by reason
    star_titles: int
    drift: Drift | None
    seconds: float


def score(job: ScoreJob) -> Scores:
    """Score whatever `--out` does not hold yet, and then mark it as whole."""
    began = time.monotonic()
    failures = Failures()
    output = Output(paths.locate(job.out).resolve(), SUCCESS, PARTS)
    with output.locked() as confirm_lock:
        model, plan = _plan(job, output, failures)
        writer = Writer(output, plan, confirm_lock, failures)
        if pending := writer.pending_chunks():
            _score_pending(job, model, pending, writer)
        writer.publish(job.max_errors)

    manifest = plan.manifest
    return Scores(
        out=job.out,
        model=manifest.model,
        rows=manifest.rows,
        new_rows=writer.new_rows,
        errors=manifest.errors.total(),
        rejected=dict(manifest.errors),
        star_titles=sum(file.star_titles for file in manifest.inputs),
        drift=_drift(model, writer.sums) if writer.sums.predictions else None,
        seconds=round(time.monotonic() - began, 2),
    )


def _plan(job: ScoreJob, output: Output, failures: Failures) -> tuple[StoredModel, Plan]:
    """Return the model, and what is left to do.

    `--overwrite` too goes on with an unfinished folder, if that gives what a fresh start would.
    """
    earlier = _earlier_manifest(output, job.overwrite)
    is_resuming = earlier is not None and not earlier.finished
    reference = job.model
    if earlier and is_resuming and earlier.model_named == job.model and not job.overwrite:
        reference = earlier.model  # the version that it began with, whatever was promoted since
    uri, model = load_model(reference)
    model.check_precision(job.precision)
    options = {
        "text": list(job.reading.text),
        "keep": list(job.keep),
        "precision": job.precision,
        "encoding": job.reading.encoding,
    }
    wanted = ScoreManifest(uri, job.model, model.digest, options)

    def find_sources(skip: Skip) -> list[Source]:
        if prepared := Prepared.named_by(job.data):
            return prepared.held_out()
        return sources.plan(
            job.data,
            job.reading,
            like=model.config.origin,
            labelled=False,
            outside=output.folder,
            on_failure=failures.add,
            skip=skip,
            classes=model.config.labels,
        )

    try:
        if earlier is None:
            raise Conflict("it does not say which model and inputs its parts are from")
        if difference := earlier.difference(wanted):
            raise Conflict(difference)
        continued = replace(wanted, inputs=earlier.inputs, finished=earlier.finished)
        plan = make_plan(continued, output.folder, find_sources)
    except Conflict as conflict:
        if not output.has_files() or job.overwrite:
            return model, make_plan(wanted, None, find_sources)
        advice = f"Score with {earlier.model}, name" if earlier and earlier.model != uri else "Name"
        raise TextrayError(
            f"--out {output.folder} cannot go on with this command: {conflict}.\n"
            f"{advice} another --out, or pass --overwrite to score everything anew."
        ) from None
    if is_resuming:
        say(f"Resuming an unfinished run of {uri}, with {plan.rows_done:,} rows done.")
    return model, plan


def _earlier_manifest(output: Output, overwrite: bool) -> ScoreManifest | None:
    if overwrite and output.is_sealed():
        return None
    try:
        return ScoreManifest.read(output.folder)
    except TextrayError:  # it is damaged, or from a newer textray
        if not overwrite:
            raise
        return None


def _score_pending(
    job: ScoreJob, model: StoredModel, pending: list[PendingChunks], writer: Writer
) -> None:
    inputs = [each.source for each in pending]
    with cluster.open_backend(job.hardware, paths_of(inputs), cluster.SMALL_TO_SCORE) as backend:
        scorers = Scorers.choose(backend, job.hardware, model.families, job.precision)
        shared = SharedPath.of_inputs(inputs) + SharedPath.of_output(writer.folder)
        backend.check_shared(shared, scorers.workers)

        say(f"Scoring with {writer.plan.manifest.model}. Text: {' + '.join(inputs[0].text)}.")
        if job.precision == "int8" and model.int8:
            say(model.int8.summary())
        writer.begin()
        for result in scorers.run("Scoring", score_chunk, model, pending):
            if isinstance(result, FileFailure):
                writer.fail(result.file, result.error)
            else:
                writer.write(*result)


def _drift(model: StoredModel, sums: DriftSums) -> Drift:
    scored = model.profiler().profile(sums)
    if not model.baseline:
        return Drift(scored, training=None, departures=[])
    return Drift(scored, model.baseline.profile, scored.departures(model.baseline.profile))
