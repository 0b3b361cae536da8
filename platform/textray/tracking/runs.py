"""One training run in MLflow: its settings, curves, results and model."""

import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from textray.errors import require
from textray.tracking import pyfunc, store

MODEL_PATH = "model"
FLUSH_SECONDS = 10


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id
        self._pending: list[Metric] = []
        self._flushed = time.monotonic()

    def describe(self, params: Mapping[str, Any], tags: Mapping[str, Any]) -> None:
        self.client.log_batch(
            self.id,
            params=[Param(key, str(value)) for key, value in params.items()],
            tags=[RunTag(key, str(value)) for key, value in tags.items()],
        )

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        now = round(time.time() * 1000)
        self._pending += [Metric(key, value, now, step) for key, value in metrics.items()]
        if time.monotonic() - self._flushed > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        self.client.log_batch(self.id, metrics=self._pending)
        self._pending, self._flushed = [], time.monotonic()

    def attach(self, name: str, content: dict[str, Any]) -> None:
        self.client.log_dict(self.id, content, name)

    def attach_file(self, path: Path) -> None:
        """Store a file with the run, under its own name."""
        self.client.log_artifact(self.id, str(path))

    def log_model(self, folder: Path) -> str:
        """Store a model folder as a pyfunc, and return where it lies."""
        with tempfile.TemporaryDirectory() as scratch:
            pyfunc.save(folder, Path(scratch, MODEL_PATH))
            self.client.log_artifacts(self.id, str(Path(scratch, MODEL_PATH)), MODEL_PATH)
        return f"{self.client.get_run(self.id).info.artifact_uri}/{MODEL_PATH}"


@contextmanager
def started(name: str) -> Iterator[Run]:
    with store.client() as client:
        run = Run(client, client.create_run(_experiment(client), run_name=name).info.run_id)
        status = "FAILED"
        try:
            yield run
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            run.flush()
            client.set_terminated(run.id, status)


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
