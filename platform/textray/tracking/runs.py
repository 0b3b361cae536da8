"""One training run in MLflow: its settings, curves, results and model."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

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

R = TypeVar("R")

MODEL_PATH = "model"
NAME_LIMIT = 250  # the width of MLflow's column
FLUSH_SECONDS, OUTAGE_SECONDS = 10, 60


class Run:
    """While the server is down, curves and tags are kept for later. All else waits for it."""

    def __init__(self, run_id: str, wait_minutes: float) -> None:
        self.id, self.wait_minutes = run_id, wait_minutes
        self._metrics: list[Metric] = []
        self._tags: dict[str, Any] = {}
        self._flushed, self._down = time.monotonic(), False

    def describe(self, params: Mapping[str, Any]) -> None:
        written = [Param(key, str(value)) for key, value in params.items()]
        self._call(lambda client: client.log_batch(self.id, params=written))

    def tag(self, tags: Mapping[str, Any]) -> None:
        self._tags |= tags

    def log(self, metrics: Mapping[str, float], step: int, at_once: bool = False) -> None:
        now = round(time.time() * 1000)
        self._metrics += [Metric(key, value, now, step) for key, value in metrics.items()]
        pause = OUTAGE_SECONDS if self._down else 0 if at_once else FLUSH_SECONDS
        if time.monotonic() - self._flushed < pause:
            return
        try:
            with store.client() as client:
                self._flush(client)
        except TextrayError:
            if not self._down:
                say("MLflow does not answer. Training goes on, and its curves wait.", "yellow")
            self._flushed, self._down = time.monotonic(), True

    def complete(self, curve: Mapping[int, Mapping[str, float]]) -> None:
        """Log those points that a driver which died had not sent."""
        self._call(self._flush)
        key = next(key for point in curve.values() for key in point)
        sent = self._call(lambda client: client.get_metric_history(self.id, key))
        for step in sorted(curve.keys() - {point.step for point in sent}):
            self.log(curve[step], step)

    def attach(self, name: str, content: dict[str, Any]) -> None:
        self._call(lambda client: client.log_dict(self.id, content, name))

    def attach_text(self, name: str, text: str) -> None:
        self._call(lambda client: client.log_text(self.id, text, name))

    def attach_file(self, path: AnyPath) -> None:
        """Store a file with the run, under its own name."""
        with tempfile.TemporaryDirectory() as scratch:
            (copy := Path(scratch, path.name)).write_bytes(path.read_bytes())
            self._call(lambda client: client.log_artifact(self.id, str(copy)))

    def log_model(self, model: StoredModel) -> str:
        """Store a model as a pyfunc, and return where it lies."""
        with tempfile.TemporaryDirectory() as scratch:
            pyfunc.save(model, folder := Path(scratch, MODEL_PATH))
            self._call(lambda client: client.log_artifacts(self.id, str(folder), MODEL_PATH))
        root = self._call(lambda client: client.get_run(self.id).info.artifact_uri)
        return f"{root}/{MODEL_PATH}"

    def end(self, status: str) -> None:
        self._call(self._flush)
        self._call(lambda client: client.set_terminated(self.id, status))

    def _flush(self, client: MlflowClient) -> None:
        tags = [RunTag(key, str(value)) for key, value in self._tags.items()]
        client.log_batch(self.id, metrics=self._metrics, tags=tags)
        self._metrics, self._tags = [], {}
        self._flushed, self._down = time.monotonic(), False

    def _call(self, call: Callable[[MlflowClient], R]) -> R:
        return _patiently(call, self.wait_minutes)


def local_folders() -> list[Path]:
    """Where the store keeps runs or models on this machine's disk. It must answer at once."""
    with store.client() as client:
        artifacts = client.get_experiment(_experiment(client)).artifact_location
    folders = [database.parent] if (database := store.database()) else []
    if is_local_uri(artifacts, is_tracking_or_registry_uri=False):
        folder = Path(local_file_uri_to_path(artifacts)).absolute()
        folders += [folder] * (not any(map(folder.is_relative_to, folders)))
    return folders


def start(
    name: str, earlier: str | None = None, wait_minutes: float = 0, parent: str | None = None
) -> Run:
    """The `earlier` run goes on, if the store still has it."""

    def attempt(client: MlflowClient) -> str:
        if earlier and _exists(client, earlier):
            client.update_run(earlier, "RUNNING")
            return earlier
        tags = {MLFLOW_PARENT_RUN_ID: parent} if parent else {}
        return client.create_run(
            _experiment(client), tags=tags, run_name=name[:NAME_LIMIT]
        ).info.run_id

    return Run(_patiently(attempt, wait_minutes), wait_minutes)


@contextmanager
def started(
    name: str, earlier: str | None = None, wait_minutes: float = 0, parent: str | None = None
) -> Iterator[Run]:
    run = start(name, earlier, wait_minutes, parent)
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
    """A run whose driver was killed still counts as running, and so do its children."""
    with store.client() as client:
        if _exists(client, run_id):
            run = client.get_run(run_id)
            running = f"tags.`{MLFLOW_PARENT_RUN_ID}` = {run_id!r} and status = 'RUNNING'"
            for each in (run, *client.search_runs([run.info.experiment_id], running)):
                if each.info.status == "RUNNING":
                    client.set_terminated(each.info.run_id, "KILLED")


def _patiently(call: Callable[[MlflowClient], R], minutes: float) -> R:
    def once() -> R:
        with store.client() as client:
            return call(client)

    return store.patiently(once, minutes) if minutes else once()


def _exists(client: MlflowClient, run_id: str) -> bool:
    try:
        return client.get_run(run_id).info.lifecycle_stage == "active"
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return False


def _experiment(client: MlflowClient) -> str:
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
