"""`--model auto`: prepare, race the families that suit the corpus, and register the winner."""

import time
from dataclasses import asdict, dataclass, replace

from textray.cluster import resources, session
from textray.console import say
from textray.corpus.prepared import Prepared
from textray.inference.config import StoredModel
from textray.jobs import AUTO, TrainJob
from textray.pipelines import train
from textray.pipelines.actors import Pool
from textray.pipelines.race import course
from textray.pipelines.race.course import Race
from textray.pipelines.race.record import RaceRecord
from textray.pipelines.train import inputs, opening, unfinished
from textray.pipelines.train.closing import Closing, Training
from textray.pipelines.train.inputs import Inputs
from textray.pipelines.train.unfinished import RunRecord, Slot
from textray.search.clock import Clock
from textray.search.verdict import Standing
from textray.storage.folders import scratch
from textray.storage.paths import AnyPath
from textray.tracking import runs
from textray.tracking.runs import Run

BUDGET = 300.0  # seconds, unless the user says


@dataclass(frozen=True, kw_only=True)
class Raced(Training):
    race: Race


def race(job: TrainJob) -> Raced:
    began, name = time.time(), inputs.model_name(job)
    with unfinished.claimed(RaceRecord, unfinished.key(job, name), job.recovery) as slot:
        found = inputs.gather(job, slot.record)
        with session.connected(job.hardware.address), scratch(slot.storage, slot.folder) as folder:
            raced = _race(found, name, slot, folder, began)
        slot.end()
    return replace(raced, seconds=round(time.time() - began, 2))


def _race(found: Inputs, name: str, slot: Slot[RaceRecord], folder: AnyPath, began: float) -> Raced:
    job, hardware, budget = found.job, found.job.hardware, found.job.budget or BUDGET
    workers = resources.budget(hardware)
    whole = found.corpus(folder, replace(workers, workers=1), found.shared(slot.storage, folder))
    if slot.gives_up_for(whole):
        return _race(inputs.gather(job, None), name, slot, folder, began)

    if slot.run_id:
        runs.abandon(slot.run_id)
    with runs.started(name, slot.run_id, hardware.wait_minutes) as run:
        record = _begin(found, whole, budget, slot, run)
        if record.rows < whole.manifest.splits["train"]:
            began = time.time()  # preparing a huge corpus may take longer than any budget
        result, winner = course.hold(found, whole, slot, folder, began - record.seconds, budget)
        run.tag({"winner": result.leaderboard[0].model, "budget": budget})
        run.attach("race.json", asdict(result))
        if result.sample:
            training = _train_on_all(replace(found, job=winner, prepared=whole), name, folder, run)
        else:
            model = _blend(result.leaderboard[0], slot.checkpoint(record))
            scorers = Pool.fit(resources.suited(hardware, model.families))
            closing = Closing(found, whole, whole, scorers, run, slot.confirm)
            training = closing.publish(model, name, tempered=True)
    return Raced(**vars(training), race=result)


def _begin(
    found: Inputs, whole: Prepared, budget: float, slot: Slot[RaceRecord], run: Run
) -> RaceRecord:
    if record := slot.record:
        finished = ", ".join(record.finished) or "none"
        say(f"Resuming race {record.run_id}. Finished: {finished}. --fresh starts anew.")
    else:
        course.weights_of(found.job, whole)  # or refuse them
        rows = course.rows_within(whole, budget)
        record = RaceRecord(run.id, run.id, found.files, whole.manifest.fingerprint, None, rows)
    params = {"model": AUTO, **found.job.changes(), **opening.of_corpus(whole)}
    return opening.entered(record, params, whole, slot, run)


def _blend(winner: Standing, folder: AnyPath) -> StoredModel:
    first, *partners = (
        replace(StoredModel.read(folder / family), temperature=temperature)
        for family, temperature in winner.temperatures.items()
    )
    return replace(first, partners=tuple(partners))


def _train_on_all(found: Inputs, name: str, folder: AnyPath, parent: Run) -> Training:
    """As `train --model` would, with checkpoints of its own and no limit on its time."""
    job = found.job
    say(f"{job.model} wins on the sample, and now trains on all the rows.")
    with unfinished.claimed(RunRecord, unfinished.key(job, name), job.recovery) as slot:
        clock = Clock(time.time(), None)
        training = train.carry_out(found, name, slot, folder / "winner", clock, parent.id)
        slot.end()
    return training
