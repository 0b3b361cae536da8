"""Files to a folder of Parquet parts: plan, read, score, write, publish."""

import time
from dataclasses import dataclass, replace

from textray.cluster import resources, visibility
from textray.cluster.datasets import Failure
from textray.console import say
from textray.corpus.chunks import PendingChunks
from textray.corpus.discovery import PARTS, SUCCESS, Skip
from textray.corpus.sources import Source
from textray.errors import TextrayError
from textray.inference.config import StoredModel
from textray.inference.drift import DriftSums, Profile
from textray.jobs import ScoreJob
from textray.pipelines import actors, models
from textray.scoring import manifest, parts
from textray.scoring.manifest import Conflict, Plan, ScoreManifest
from textray.scoring.writer import Failures, Writer
from textray.storage import paths
from textray.storage.folders import Output


@dataclass(frozen=True)
class Drift:
    scored: Profile  # of this run's rows
    training: Profile | None  # a model of format version 4 or earlier has none
    departures: list[str]


@dataclass(frozen=True)
class Scores:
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
    began, failures = time.monotonic(), Failures()
    output = Output(paths.locate(job.out).resolve(), SUCCESS, PARTS)
    with output.locked() as confirm:
        model, left = _plan(job, output, failures)
        writer = Writer(output, left, confirm, failures)
        if remainders := writer.remainders():
            with actors.session_for(job.hardware, model, (each.source for each in remainders)):
                _score(job, model, remainders, writer)
        writer.publish(job.max_errors)

    ledger = left.ledger
    return Scores(
        out=job.out,
        model=ledger.model,
        rows=ledger.rows,
        new_rows=writer.new_rows,
        errors=ledger.errors.total(),
        rejected=dict(ledger.errors),
        star_titles=sum(entry.star_titles for entry in ledger.inputs),
        drift=_drift(model, writer.sums) if writer.sums.predictions else None,
        seconds=round(time.monotonic() - began, 2),
    )


def _drift(model: StoredModel, sums: DriftSums) -> Drift:
    scored, usual = (
        model.profiler().profile(sums),
        model.baseline.profile if model.baseline else None,
    )
    return Drift(scored, usual, scored.departures(usual) if usual else [])


def _score(
    job: ScoreJob, model: StoredModel, remainders: list[PendingChunks], writer: Writer
) -> None:
    pool = actors.Pool.fit(resources.suited(job.hardware, model.families), job.precision)
    sources = [remainder.source for remainder in remainders]
    needs = visibility.of_inputs(sources) + visibility.of_out(writer.folder)
    visibility.check_with_a_worker(needs, pool.budget, job.hardware)

    say(f"Scoring with {writer.plan.ledger.model}. Text: {' + '.join(sources[0].text)}.")
    if job.precision == "int8" and model.int8:
        say(model.int8.summary())
    writer.begin()
    for result in pool.run("Scoring", parts.score_chunk, model, remainders):
        if isinstance(result, Failure):
            writer.fail(result.file, result.error)
        else:
            writer.write(*result)


def _plan(job: ScoreJob, output: Output, failures: Failures) -> tuple[StoredModel, Plan]:
    """The model, and what is left to do.

    `--overwrite` too goes on with an unfinished folder, if that gives what a fresh start would.
    """
    earlier = _earlier(output, job.overwrite)
    unfinished = earlier if earlier and not earlier.finished else None
    pinned = unfinished and unfinished.model_named == job.model and not job.overwrite
    uri, model = models.load(unfinished.model if unfinished and pinned else job.model)
    model.check_precision(job.precision)
    options = {"text": list(job.reading.text), "keep": list(job.keep), "precision": job.precision}
    wanted = ScoreManifest(
        uri, job.model, model.digest, options | {"encoding": job.reading.encoding}
    )

    def find(skip: Skip) -> list[Source]:
        reading, out = job.reading, output.folder
        return models.inputs(model, job.data, reading, False, out, failures.add, skip)

    try:
        if earlier is None:
            raise Conflict("it does not say which model and inputs its parts are from")
        if difference := earlier.difference(wanted):
            raise Conflict(difference)
        left = manifest.make_plan(
            replace(wanted, inputs=earlier.inputs, finished=earlier.finished), output.folder, find
        )
    except Conflict as conflict:
        if output.has_files() and not job.overwrite:
            other = earlier.model if earlier and earlier.model != uri else None
            way = f"Score with {other}, name" if other else "Name"
            raise TextrayError(
                f"--out {output.folder} cannot go on with this command: {conflict}.\n"
                f"{way} another --out, or pass --overwrite to score everything anew."
            ) from None
        return model, manifest.make_plan(wanted, None, find)
    if unfinished:
        say(f"Resuming an unfinished run of {uri}, with {left.rows_done:,} rows done.")
    return model, left


def _earlier(output: Output, overwrite: bool) -> ScoreManifest | None:
    if overwrite and output.is_sealed():
        return None
    try:
        return ScoreManifest.read(output.folder)
    except TextrayError:  # it is damaged, or from a newer textray
        if not overwrite:
            raise
        return None
