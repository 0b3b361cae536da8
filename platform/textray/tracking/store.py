"""Which MLflow store is in use: the user's, or SQLite under TEXTRAY_HOME."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn, TypeVar
from urllib.parse import quote, unquote

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from requests import RequestException

from textray.console import say
from textray.errors import TextrayError, require
from textray.jobs import home

R = TypeVar("R")

PASSING = (429, 500, 502, 503, 504)  # MLflow gives a failed connection 500 too
RETRY_SECONDS = 5


class Outage(TextrayError):
    """The server failed in a way that may pass."""


def uri() -> str:
    if chosen := os.environ.get("MLFLOW_TRACKING_URI"):
        return chosen
    home().mkdir(parents=True, exist_ok=True)
    return f"sqlite:///{quote(str(home() / 'mlflow.db'))}"


def database() -> Path | None:
    """The store's file, if it is no server."""
    path = uri().removeprefix("sqlite:///").partition("?")[0]
    return Path(unquote(path)).absolute() if uri().startswith("sqlite:") else None


def artifact_root() -> Path | None:
    """A server has its own. With a bare database, MLflow would use the working directory."""
    return home() / "artifacts" if database() else None


def without_credentials(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


@contextmanager
def client() -> Iterator[MlflowClient]:
    try:
        yield MlflowClient(uri(), os.environ.get("MLFLOW_REGISTRY_URI") or uri())
    except (MlflowException, RequestException) as error:
        passing = not isinstance(error, MlflowException) or error.get_http_status_code() in PASSING
        message = f"MLflow at {uri()} failed: {str(error).splitlines()[0][:300]}"
        raise (Outage if passing and not database() else TextrayError)(
            f"{without_credentials(message)}\nCheck MLFLOW_TRACKING_URI and the server."
        ) from None  # the cause may quote the URI whole


def patiently(call: Callable[[], R], minutes: float) -> R:
    """Repeat a call that is safe to repeat, until the server is back or the time is up."""
    try:
        return call()
    except Outage:
        say(f"MLflow does not answer. Waiting up to {minutes:g} min for it.", "yellow")
    deadline = time.monotonic() + 60 * minutes
    while time.monotonic() < deadline:
        time.sleep(RETRY_SECONDS)
        with suppress(Outage):
            return call()
    return call()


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
