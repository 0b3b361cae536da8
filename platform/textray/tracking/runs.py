"""One training run in MLflow: its settings, curves, results and model."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from mlflow.utils.uri import is_local_uri

from textray.console import say
from textray.errors import TextrayError, require
from textray.inference.config import StoredModel
from textray.storage.paths import AnyPath
from textray.tracking import pyfunc, store

MODEL_PATH = "model"
NAME_LIMIT = 250  # the width of MLflow's column
FLUSH_SECONDS = 10  # between two batches of metrics
OUTAGE_SECONDS = 60  # between two tries, while the server is down


class Tracker:
    """An open MLflow run to log to.

    While the server is down, metrics and tags are kept for later. Every other call waits for it,
    for up to `wait_minutes`.
    """

    def __init__(self, run_id: str, wait_minutes: float) -> None:
        self.id = run_id
        self.wait_minutes = wait_minutes
        self._metrics: list[Metric] = []
        self._tags: dict[str, Any] = {}
        self._last_flush = time.monotonic()
        self._server_down = False

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Log the run's parameters."""
        written = [Param(key, str(value)) for key, value in params.items()]
        self._call(lambda client: client.log_batch(self.id, params=written))

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        """Set tags. They are sent with the next batch of metrics."""
        self._tags |= tags

    def log_metrics(self, metrics: Mapping[str, float], step: int, at_once: bool = False) -> None:
        """Log metrics at a step. They are sent in batches, unless `at_once` is set."""
        now = round(time.time() * 1000)
        self._metrics += [Metric(key, value, now, step) for key, value in metrics.items()]
        pause = 0 if at_once else FLUSH_SECONDS
        if self._server_down:
            pause = OUTAGE_SECONDS
        if time.monotonic() - self._last_flush < pause:
            return
        try:
            with store.client() as client:
                self._flush(client)
        except TextrayError:
            if not self._server_down:
                say("MLflow does not answer. Training goes on, and its curves wait.", "yellow")
            self._last_flush = time.monotonic()
            self._server_down = True

    def backfill_curve(self, curve: Mapping[int, Mapping[str, float]]) -> None:
        """Log the points of a curve that MLflow lacks, as it does if a driver died early."""
        self._call(self._flush)
        key = next(key for point in curve.values() for key in point)
        sent = self._call(lambda client: client.get_metric_history(self.id, key))
        for step in sorted(curve.keys() - {point.step for point in sent}):
            self.log_metrics(curve[step], step)

    def attach_json(self, name: str, content: dict[str, Any]) -> None:
        """Store a mapping with the run, as a file of this name."""
        self._call(lambda client: client.log_dict(self.id, content, name))

    def attach_text(self, name: str, text: str) -> None:
        """Store a text with the run, as a file of this name."""
        self._call(lambda client: client.log_text(self.id, text, name))

    def attach_file(self, path: AnyPath) -> None:
        """Store a file with the run, under its own name."""
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, path.name)
            copy.write_bytes(path.read_bytes())
            self._call(lambda client: client.log_artifact(self.id, str(copy)))

    def log_model(self, model: StoredModel) -> str:
        """Store a model as a pyfunc, and return its artifact URI.

        A run that was killed after it registered its model keeps that one. Others may be reading
        its files, and a second kill would leave them half written.
        """
        if not self._call(lambda client: client.search_model_versions(f"run_id = {self.id!r}")):
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch, MODEL_PATH)
                pyfunc.save(model, folder)
                self._call(lambda client: client.log_artifacts(self.id, str(folder), MODEL_PATH))
        root = self._call(lambda client: client.get_run(self.id).info.artifact_uri)
        return f"{root}/{MODEL_PATH}"

    def end(self, status: str) -> None:
        """Send what is still waiting, and end the run as FINISHED, FAILED or KILLED."""
        self._call(self._flush)
        self._call(lambda client: client.set_terminated(self.id, status))

    def _flush(self, client: MlflowClient) -> None:
        tags = [RunTag(key, str(value)) for key, value in self._tags.items()]
        client.log_batch(self.id, metrics=self._metrics, tags=tags)
        self._metrics = []
        self._tags = {}
        self._last_flush = time.monotonic()
        self._server_down = False

    def _call[R](self, call: Callable[[MlflowClient], R]) -> R:
        return _call_with_retries(call, self.wait_minutes)


def local_folders() -> list[Path]:
    """List the folders on this machine's disk where the store keeps runs or models.

    It does not wait for a server that is down.
    """
    with store.client() as client:
        artifacts = client.get_experiment(_experiment_id(client)).artifact_location
    database = store.database()
    folders = [database.parent] if database else []
    if is_local_uri(artifacts, is_tracking_or_registry_uri=False):
        folder = Path(local_file_uri_to_path(artifacts)).absolute()
        if not (database and folder.is_relative_to(database.parent)):
            folders.append(folder)
    return folders


def start(
    name: str, earlier: str | None = None, wait_minutes: float = 0, parent: str | None = None
) -> Tracker:
    """Start a run, or continue the `earlier` one if the store still has it."""

    def attempt(client: MlflowClient) -> str:
        if earlier and _exists(client, earlier):
            client.update_run(earlier, "RUNNING")
            return earlier
        tags = {MLFLOW_PARENT_RUN_ID: parent} if parent else {}
        created = client.create_run(_experiment_id(client), tags=tags, run_name=name[:NAME_LIMIT])
        return created.info.run_id

    return Tracker(_call_with_retries(attempt, wait_minutes), wait_minutes)


@contextmanager
def started(
    name: str, earlier: str | None = None, wait_minutes: float = 0, parent: str | None = None
) -> Iterator[Tracker]:
    """Start a run as `start` does, and end it with a status that says how the block ended."""
    run = start(name, earlier=earlier, wait_minutes=wait_minutes, parent=parent)
    try:
        yield run
    except BaseException as error:
        run.wait_minutes = 0
        with suppress(TextrayError):
            run.end("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
            abandon(run.id)
        raise
    run.end("FINISHED")


def abandon(run_id: str) -> None:
    """Mark a run and its children as killed, if they still count as running.

    They do when their driver was killed.
    """
    with store.client() as client:
        if _exists(client, run_id):
            run = client.get_run(run_id)
            running = f"tags.`{MLFLOW_PARENT_RUN_ID}` = {run_id!r} and status = 'RUNNING'"
            for each in (run, *client.search_runs([run.info.experiment_id], running)):
                if each.info.status == "RUNNING":
                    client.set_terminated(each.info.run_id, "KILLED")


def _call_with_retries[R](call: Callable[[MlflowClient], R], minutes: float) -> R:
    def once() -> R:
        with store.client() as client:
            return call(client)

    return store.retry_on_outage(once, minutes) if minutes else once()


def _exists(client: MlflowClient, run_id: str) -> bool:
    try:
        return client.get_run(run_id).info.lifecycle_stage == "active"
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return False


def _experiment_id(client: MlflowClient) -> str:
    """Return the id of textray's experiment, which is created on first use."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "textray"
    if client.get_experiment_by_name(name) is None:
        root = store.artifact_root()
        try:
            client.create_experiment(name, root.as_uri() if root else None)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run was quicker
                raise
    experiment = client.get_experiment_by_name(name)
    assert experiment is not None
    require(
        experiment.lifecycle_stage == "active",
        f"The MLflow experiment {name!r} is deleted. Restore it, or set MLFLOW_EXPERIMENT_NAME.",
    )
    return experiment.experiment_id
