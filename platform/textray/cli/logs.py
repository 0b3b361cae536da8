"""Keeping the libraries' output off the terminal, in a log file for each command."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from textray import console
from textray.errors import TextrayError
from textray.jobs import home

# A shell script that prints its argument if its input ends before a line has arrived.
WATCHER = r'read -r line || printf "%s\n" "$1"'


@contextmanager
def diverted(verbose: bool = False) -> Iterator[None]:
    """Send all output but textray's own to a log file, or with `verbose` to standard error.

    It is the file descriptors that move, since Ray's C++ and child processes write there too.
    """
    if verbose:
        with _redirected(sys.stdout, to=sys.stderr):
            yield
        return

    path = home() / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, path)
        log = stack.enter_context(path.open("a"))
        terminal = stack.enter_context(_console_kept_on_terminal())
        stack.enter_context(_abrupt_end_reported(terminal, path))
        stack.enter_context(_redirected(sys.stdout, to=log))
        stack.enter_context(_redirected(sys.stderr, to=log))
        try:
            yield
        except Exception as error:
            if not isinstance(error, TextrayError | OSError):
                error.add_note(f"Ray's and MLflow's output, if there was any, is in {path}")
            raise


@contextmanager
def _console_kept_on_terminal() -> Iterator[TextIO]:
    """Give textray's messages their own copy of standard error, and yield that copy."""
    descriptor = os.dup(sys.stderr.fileno())
    with os.fdopen(descriptor, "w", encoding=sys.stderr.encoding, errors="replace") as terminal:
        console.stderr.file = terminal
        try:
            yield terminal
        finally:
            console.stderr.file = None  # type: ignore[assignment]  # back to `sys.stderr`


@contextmanager
def _abrupt_end_reported(terminal: TextIO, log: Path) -> Iterator[None]:
    """Name the log on the terminal if this process dies inside the block.

    Ray's C++ can end the driver with abort() or _Exit, and its last words then go to the log. No
    Python handler runs, so a child process waits on a pipe, which the system closes when we die.
    """
    message = (
        "textray ended abruptly: Ray aborted it, or it was killed, perhaps for lack of memory. "
        f"The same command resumes. The log is {log}"
    )
    watcher = subprocess.Popen(
        ["/bin/sh", "-c", WATCHER, "textray-watcher", console.printable(message)],
        stdin=subprocess.PIPE,
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,  # so that Ctrl-C does not reach it
    )
    try:
        yield
    finally:
        watcher.communicate(b"\n")


@contextmanager
def _redirected(stream: TextIO, to: TextIO) -> Iterator[None]:
    stream.flush()
    saved = os.dup(stream.fileno())
    os.dup2(to.fileno(), stream.fileno())
    try:
        yield
    finally:
        stream.flush()
        os.dup2(saved, stream.fileno())
        os.close(saved)


def _remove_if_empty(path: Path) -> None:
    if not path.stat().st_size:
        path.unlink()
