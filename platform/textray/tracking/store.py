"""Which MLflow store is in use: the user's, or SQLite under TEXTRAY_HOME."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote, unquote

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from requests import RequestException

from textray.console import say
from textray.errors import TextrayError, require
from textray.jobs import home
from textray.tracking.database import check_pages, make_ready

TRANSIENT_STATUSES = (429, 500, 502, 503, 504)  # MLflow gives a failed connection 500 too
RETRY_SECONDS = 5


class Outage(TextrayError):
    """The server failed in a way that may pass."""


def uri() -> str:
    """Return the store's URI: MLFLOW_TRACKING_URI, or else a SQLite file in textray's home."""
    if chosen := os.environ.get("MLFLOW_TRACKING_URI"):
        return chosen
    home().mkdir(parents=True, exist_ok=True)
    return f"sqlite:///{quote(str(home() / 'mlflow.db'))}"


def database() -> Path | None:
    """Return the store's SQLite file, or None if it is a server."""
    return _sqlite_file(uri())


def artifact_root() -> Path | None:
    """Return the folder for a SQLite store's artifacts, or None for a server, which has its own.

    With a bare database, MLflow would use the working directory.
    """
    return home() / "artifacts" if database() else None


def without_credentials(text: str) -> str:
    """Remove the user name and password from every URI in a text."""
    return re.sub(r"://[^/\s]*@", "://", text)


@contextmanager
def client() -> Iterator[MlflowClient]:
    """Yield an MLflow client, and turn its failures into messages that hold no password."""
    registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or uri()
    _make_ready_once(uri())
    _make_ready_once(registry_uri)
    try:
        yield MlflowClient(uri(), registry_uri)
    except (MlflowException, RequestException) as error:
        if file := database():
            check_pages(file)
        kind = Outage if _is_transient(error) and not database() else TextrayError
        message = f"MLflow at {uri()} failed: {str(error).splitlines()[0][:300]}"
        raise kind(
            f"{without_credentials(message)}\nCheck MLFLOW_TRACKING_URI and the server."
        ) from None  # the cause may quote the URI whole


def retry_on_outage[R](call: Callable[[], R], minutes: float) -> R:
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
    """Replace this process with MLflow's server, so that none is left when it is stopped."""
    require(
        not uri().startswith("http"),
        f"Your MLflow server has its own UI. Open {without_credentials(uri())}",
    )
    _make_ready_once(uri())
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


def _sqlite_file(store_uri: str) -> Path | None:
    if not store_uri.startswith("sqlite:"):
        return None
    path = store_uri.removeprefix("sqlite:///").partition("?")[0]
    return Path(unquote(path)).absolute()


@cache
def _make_ready_once(store_uri: str) -> None:
    """Create or upgrade a SQLite store before MLflow sees it, which would do so in place."""
    if file := _sqlite_file(store_uri):
        make_ready(file)


def _is_transient(error: MlflowException | RequestException) -> bool:
    if isinstance(error, MlflowException):
        return error.get_http_status_code() in TRANSIENT_STATUSES
    return True
