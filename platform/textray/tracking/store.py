"""Which MLflow store is in use: the user's, or SQLite under TEXTRAY_HOME."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from textray.console import say
from textray.errors import TextrayError, require
from textray.settings import home


def uri() -> str:
    if chosen := os.environ.get("MLFLOW_TRACKING_URI"):
        return chosen
    home().mkdir(parents=True, exist_ok=True)
    return f"sqlite:///{quote(str(home() / 'mlflow.db'))}"


def artifact_root() -> Path | None:
    """A server has its own. With a bare database, MLflow would use the working directory."""
    return home() / "artifacts" if uri().startswith("sqlite:") else None


def without_credentials(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


@contextmanager
def client() -> Iterator[MlflowClient]:
    try:
        yield MlflowClient(uri(), os.environ.get("MLFLOW_REGISTRY_URI") or uri())
    except MlflowException as error:
        message = f"MLflow at {uri()} failed: {error.message.splitlines()[0][:300]}"
        raise TextrayError(
            f"{without_credentials(message)}\nCheck MLFLOW_TRACKING_URI and the server."
        ) from error


def serve_ui(port: int) -> NoReturn:
    """Become MLflow's server, so that no process is left when it is stopped."""
    require(
        not uri().startswith("http"),
        f"Your MLflow server has its own UI. Open {without_credentials(uri())}",
    )
    say(f"MLflow's UI is starting at http://127.0.0.1:{port}. Ctrl-C stops it.")
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    options += ["--default-artifact-root", (home() / "artifacts").as_uri()]
    environment = {
        "MLFLOW_BACKEND_STORE_URI": uri(),
        "MLFLOW_MODEL_CATALOG_URI": "",  # or it fetches a list of language models
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [sys.executable, "-m", "mlflow", "server", *options]
    os.execve(sys.executable, command, {**os.environ, **environment})
