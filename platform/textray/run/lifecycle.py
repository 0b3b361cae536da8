"""Opening or resuming a run, and closing it. Every verb that trains does so in `open_run`:

    with open_run(job, ...) as run:    # lock, inputs, backend, corpus, MLflow run
        run.begin(state, params)       # record what a resume must keep to
        ...                            # features.py and fit.py, or a search over them
        publish(run, model, ...)       # calibrate, register, test

If the block fails, the state stays, and the same command resumes it. If not, it is removed.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from textray import cluster
from textray.clock import Clock
from textray.cluster.backend import Backend, SharedPath
from textray.cluster.resources import Workers
from textray.console import say
from textray.corpus.prepared import REJECTS, Prepared
from textray.jobs import TrainJob
from textray.run import corpus as preparing
from textray.run.inputs import Inputs, gather_inputs
from textray.run.state import RunState, StateStore, TrainState, command_key, model_name
from textray.storage.folders import scratch
from textray.storage.paths import AnyPath
from textray.tracking import runs

ChooseWorkers = Callable[[Backend, TrainJob], Workers]


@dataclass
class OpenRun[S: RunState]:
    """A run that this process holds the lock of, with all that it works with."""

    name: str  # of the model in the registry
    inputs: Inputs
    corpus: Prepared
    backend: Backend
    workers: Workers  # of the training, or of one trial
    clock: Clock
    scratch: AnyPath  # a folder that every node sees, and that is removed when the command ends
    must_be_visible: list[SharedPath]  # what a node must see to take part
    store: StateStore[S]
    resumed: S | None  # the state that an earlier command left, if there was one
    tracker: runs.Tracker  # in MLflow
    began: float  # when this command did, as `time.monotonic` counts

    @property
    def job(self) -> TrainJob:
        """The job, with the family and settings of its `--from` model filled in."""
        return self.inputs.job

    @property
    def state(self) -> S:
        """The state as it was last saved."""
        assert self.store.state, "The run has not begun."
        return self.store.state

    @property
    def checkpoints(self) -> AnyPath:
        """The folder of this run's checkpoints, which outlives the command if that fails."""
        return self.store.checkpoints_of(self.state)

    def new_state(self, **own_fields: Any) -> S:
        """Return the state of a new run, from the fields that only its kind of state has."""
        return self.store.kind(
            run_id=self.tracker.id,
            checkpoint=self.tracker.id,
            files=self.inputs.files,
            fingerprint=self.corpus.manifest.fingerprint,
            base=self.inputs.base_uri,
            held_out=self.inputs.held_out,
            **own_fields,
        )

    def begin(self, state: S, params: Mapping[str, Any]) -> None:
        """Describe the run in MLflow, and save its state, unless an earlier command did both.

        If MLflow has lost that command's run, the new one that took its place is described.
        """
        if self.resumed and self.resumed.run_id == self.tracker.id:
            return
        self.tracker.log_params({**params, **corpus_params(self.corpus)})
        self.tracker.attach_json("corpus.json", asdict(self.corpus.manifest))
        rejects = self.corpus.folder / REJECTS
        if rejects.exists():
            self.tracker.attach_file(rejects)
            say(f"The MLflow run's {REJECTS} has each rejected record's file and row.")
        self.save(replace(state, run_id=self.tracker.id))
        self.store.clear_set_aside()

    def save(self, state: S) -> None:
        """Save the state, with the time that has been spent."""
        self.store.save(replace(state, seconds=self.clock.spent()))

    def wait_for_workers(self, workers: Workers, up_to: int | None = None) -> Workers:
        """Wait for the workers with the clock stopped, and check what their nodes can see."""
        workers = self.backend.wait_for(workers, up_to)
        self.backend.check_shared(self.must_be_visible)
        return workers

    def command_seconds(self) -> float:
        """Return how long this command has taken, its waits included."""
        return round(time.monotonic() - self.began, 2)


@contextmanager
def open_run[S: RunState](
    job: TrainJob,
    kind: type[S],
    *,
    key: str,
    time_limit: float | None,
    choose_workers: ChooseWorkers,
    variants: Sequence[TrainJob] = (),
) -> Iterator[OpenRun[S]]:
    """Resume the run that is saved under `key`, or start one.

    `choose_workers` is called before the corpus is prepared, so that hardware which is not there is
    refused early. The `variants` are the jobs of a search, whose inputs are checked with the rest.
    """
    began = time.monotonic()
    clock = Clock(time_limit)
    with StateStore.locked(kind, key, job.recovery) as store:
        inputs = gather_inputs(job, store.state, variants)
        with (
            cluster.open_backend(
                job.hardware,
                inputs.paths(),
                cluster.SMALL_TO_TRAIN,
                clock=clock,
                has_trials=kind is not TrainState,
            ) as backend,
            scratch(store.storage, store.folder) as folder,
        ):
            shared = inputs.shared_paths(store.storage, folder)
            workers = choose_workers(backend, inputs.job)
            corpus = _load_corpus(inputs, backend, workers, shared, folder)
            if store.set_aside_unless_made_from(corpus):
                # The inputs were those of the run that is now set aside.
                inputs = gather_inputs(job, None, variants)
                workers = choose_workers(backend, inputs.job)
                corpus = _load_corpus(inputs, backend, workers, shared, folder)

            name = model_name(job)
            with _tracked(name, store, clock, job.hardware.wait_minutes) as tracker:
                yield OpenRun(
                    name=name,
                    inputs=inputs,
                    corpus=corpus,
                    backend=backend,
                    workers=workers,
                    clock=clock,
                    scratch=folder,
                    must_be_visible=shared,
                    store=store,
                    resumed=store.state,
                    tracker=tracker,
                    began=began,
                )
        store.remove()


@contextmanager
def open_child_run(parent: OpenRun[Any], job: TrainJob) -> Iterator[OpenRun[TrainState]]:
    """Resume or start a training on the parent's corpus and backend, with no time limit."""
    clock = Clock()
    with StateStore.locked(TrainState, command_key(job), job.recovery) as store:
        store.set_aside_unless_made_from(parent.corpus)
        wait_minutes = job.hardware.wait_minutes
        with _tracked(parent.name, store, clock, wait_minutes, parent.tracker.id) as tracker:
            yield replace(
                parent,
                inputs=replace(parent.inputs, job=job),
                workers=parent.backend.choose_workers(job.hardware, [job.model]),
                clock=clock,
                scratch=parent.scratch / "child",
                store=store,
                resumed=store.state,
                tracker=tracker,
            )
        store.remove()


def corpus_params(corpus: Prepared) -> dict[str, Any]:
    """Return the MLflow parameters that describe a corpus."""
    manifest = corpus.manifest
    sizes = {f"{split}_rows": rows for split, rows in manifest.splits.items()}
    return {"task": manifest.origin.task, **sizes, "data_fingerprint": manifest.fingerprint}


def _load_corpus(
    inputs: Inputs, backend: Backend, workers: Workers, shared: list[SharedPath], folder: AnyPath
) -> Prepared:
    """Prepare the files, unless they are prepared, once a worker is known to see what it must."""
    if inputs.prepared:
        corpus = inputs.prepared
        backend.check_shared(SharedPath.of_inputs(corpus.held_out()[:1]) + shared, workers)
    else:
        backend.check_shared(SharedPath.of_inputs(inputs.splits.all) + shared, workers)
        corpus = preparing.build(inputs.splits, inputs.job.splitting, folder, backend)
    say(corpus.manifest.summary())
    keeps_all_rows = inputs.held_out is None  # a run that an earlier release began
    if inputs.base and inputs.base.seen and not keeps_all_rows:
        return preparing.validating_on_new_rows(corpus, inputs.base.seen, folder / "new-rows")
    return corpus


@contextmanager
def _tracked[S: RunState](
    name: str, store: StateStore[S], clock: Clock, wait_minutes: float, parent: str | None = None
) -> Iterator[runs.Tracker]:
    """Yield the MLflow run: the saved state's, if MLflow still has it, or else a new one.

    The clock takes up the saved state's time, and leaves its own there if the block fails.
    """
    earlier_id = None
    if store.state:
        earlier_id = store.state.run_id
        clock.add(store.state.seconds)
        say(f"{store.state.resume_message(store.checkpoints_of(store.state))} --fresh starts anew.")
        runs.abandon(earlier_id)  # the child runs that go on are marked as running again
    with runs.started(name, earlier_id, wait_minutes, parent) as tracker:
        try:
            yield tracker
        except BaseException:
            if store.state:
                with suppress(Exception):  # the storage may be what failed
                    store.save(replace(store.state, seconds=clock.spent()))
            raise
