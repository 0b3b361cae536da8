"""`score`: files to a folder of Parquet parts, which holds each of their records exactly once."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from textray import cluster
from textray.cluster.backend import SharedPath
from textray.cluster.failures import FileFailure
from textray.cluster.scorers import Scorers
from textray.console import say
from textray.corpus import planning
from textray.corpus.discovery import PARTS, SUCCESS, Skip
from textray.corpus.prepared import Prepared
from textray.corpus.sources import Source, paths_of
from textray.errors import OnFailure, TextrayError
from textray.inference.config import StoredModel
from textray.inference.drift import DriftSums, Profile
from textray.jobs import ScoreJob
from textray.scoring import resume
from textray.scoring.manifest import READERS, Conflict, ScoreManifest
from textray.scoring.parts import score_chunk
from textray.scoring.plan import FindSources, Plan, make_plan
from textray.scoring.resume import CutOtherwise, ScoredEnd
from textray.scoring.writer import Writer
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
    output = Output(paths.locate(job.out).resolve(), SUCCESS, PARTS, suffix=".new")
    was_swapping = output.replacement.is_sealed()  # taking the lock finishes that swap
    with output.locked() as confirm_lock:
        model, plan = _plan(job, output, was_swapping)
        writer = Writer(plan, confirm_lock)
        _score_pending(job, model, writer)
        writer.publish(job.max_errors)
        if plan.output.is_replacement:
            writer.swap_into(output)
        elif job.overwrite:
            output.drop_replacement()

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


def _plan(job: ScoreJob, output: Output, was_swapping: bool) -> tuple[StoredModel, Plan]:
    """Return the model, and what is left to do."""
    if job.overwrite:
        return _plan_overwrite(job, output, was_swapping)
    earlier = ScoreManifest.read(output.folder)
    reference = job.model
    if earlier and not earlier.finished and earlier.model_named == job.model:
        reference = earlier.model  # the version that it began with, whatever was promoted since
    model, wanted = _load(job, reference)
    find = partial(_find_sources, job, model, output)
    try:
        return model, _go_on(earlier, wanted, output, find)
    except Conflict as conflict:
        if not output.has_files():
            return model, make_plan(wanted, output, find, start_over=True)
        advice = "Name"
        if earlier and earlier.model != wanted.model:
            advice = f"Score with {earlier.model}, name"
        raise TextrayError(
            f"--out {output.folder} cannot go on with this command: {conflict}.\n"
            f"{advice} another --out, or pass --overwrite to score everything anew."
        ) from None


def _plan_overwrite(job: ScoreJob, output: Output, was_swapping: bool) -> tuple[StoredModel, Plan]:
    """Plan to score everything anew, in a replacement if there are earlier scores.

    It goes on with unfinished scores, if that gives what a fresh start would.
    """
    model, wanted = _load(job, job.model)
    find = partial(_find_sources, job, model, output)
    for folder in output.replacement, output:
        if was_swapping or not folder.is_sealed():
            with suppress(TextrayError):  # also from a manifest that is damaged, or too new
                return model, _go_on(ScoreManifest.read(folder.folder), wanted, folder, find)
    target = output.replacement if output.has_files() else output
    return model, make_plan(wanted, target, find, start_over=True)


def _load(job: ScoreJob, reference: str) -> tuple[StoredModel, ScoreManifest]:
    """Load the model, and return it with the manifest of an empty folder of its scores."""
    uri, model = load_model(reference)
    model.check_precision(job.precision)
    options = {
        "text": list(job.reading.text),
        "keep": list(job.keep),
        "precision": job.precision,
        "encoding": job.reading.encoding,
    }
    return model, ScoreManifest(uri, job.model, model.digest, options)


def _find_sources(
    job: ScoreJob, model: StoredModel, output: Output, skip: Skip, on_failure: OnFailure
) -> list[Source]:
    if prepared := Prepared.named_by(job.data):
        return [
            replace(source, table=replace(source.table, partition={"split": split}))
            for split in prepared.manifest.shards
            for source in prepared.sources(split)
        ]
    return planning.plan(
        job.data,
        job.reading,
        like=model.config.origin,
        labelled=False,
        outside=output.folder,
        on_failure=on_failure,
        skip=skip,
        classes=model.config.labels,
    )


def _go_on(
    earlier: ScoreManifest | None, wanted: ScoreManifest, output: Output, find: FindSources
) -> Plan:
    """Plan to go on with the scores in a folder, or raise `Conflict`."""
    if earlier is None:
        raise Conflict("it does not say which model and inputs its parts are from")
    if difference := earlier.difference(wanted):
        raise Conflict(difference)
    continued = replace(
        earlier,
        model=wanted.model,
        model_named=wanted.model_named,
        model_digest=wanted.model_digest,
        options=wanted.options,
    )
    plan = make_plan(continued, output, find, start_over=False)
    if not earlier.finished:
        say(f"Resuming an unfinished run of {wanted.model}, with {plan.rows_done:,} rows done.")
    for note in plan.notes:
        say(note, "yellow")
    return plan


def _score_pending(job: ScoreJob, model: StoredModel, writer: Writer) -> None:
    unchecked = writer.begun_by_other_readers()
    inputs = list({each.file: each.source for each in [*unchecked, *writer.unscored()]}.values())
    if not inputs:
        return
    with cluster.open_backend(job.hardware, paths_of(inputs), cluster.SMALL_TO_SCORE) as backend:
        scorers = Scorers.choose(backend, job.hardware, model.families, job.precision)
        shared = SharedPath.of_inputs(inputs) + SharedPath.of_output(writer.output.folder)
        backend.check_shared(shared, scorers.workers)

        say(f"Scoring with {writer.manifest.model}. Text: {' + '.join(inputs[0].text)}.")
        if job.precision == "int8" and model.int8:
            say(model.int8.summary())
        if writer.output.is_replacement:
            say("The earlier scores stay as they are until these are whole.")
        if unchecked:
            _check_earlier_parts(unchecked, scorers, model, writer)
        if _score_chunks(scorers, model, writer):
            _score_chunks(scorers, model, writer)


def _check_earlier_parts(
    ends: list[ScoredEnd], scorers: Scorers, model: StoredModel, writer: Writer
) -> None:
    """Restart each input that today's readers do not read as those that began it did."""
    for result in scorers.run("Checking earlier parts", resume.score_end, model, ends):
        if not isinstance(result, FileFailure):
            file, scores = result
            each = writer.pending[file]
            last_part = writer.output.path(each.parts[max(each.parts)].name)
            if resume.ends_with(last_part, scores, scorers.precision):
                each.entry.readers = READERS
            else:
                writer.restart(file)
        elif isinstance(result.error, CutOtherwise):
            writer.restart(result.file)
        else:
            writer.fail(result.file, result.error)


def _score_chunks(scorers: Scorers, model: StoredModel, writer: Writer) -> bool:
    """Score the chunks that have no part. Return whether an input had to be restarted."""
    writer.begin()
    work = partial(score_chunk, kept=writer.manifest.kept or [])
    unscored = writer.unscored()
    recut = set()
    for result in scorers.run("Scoring", work, model, unscored) if unscored else ():
        if not isinstance(result, FileFailure):
            writer.write(*result)
        elif isinstance(result.error, CutOtherwise):
            recut.add(result.file)
        else:
            writer.fail(result.file, result.error)
    for file in recut:  # only now, when no more of its parts can arrive
        writer.restart(file)
    return bool(recut)


def _drift(model: StoredModel, sums: DriftSums) -> Drift:
    scored = model.profiler().profile(sums)
    if not model.baseline:
        return Drift(scored, training=None, departures=[])
    return Drift(scored, model.baseline.profile, scored.departures(model.baseline.profile))
