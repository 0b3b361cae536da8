"""Keeping the libraries' output off the terminal."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from textray import console
from textray.errors import TextrayError
from textray.jobs import home


@contextmanager
def diverted(verbose: bool = False) -> Iterator[None]:
    """Send all output but textray's own to a log file, or with `verbose` to standard error.

    It is the file descriptors that move, since Ray's C++ and child processes write there too.
    """
    if verbose:
        with _pointed(sys.stdout, sys.stderr):
            yield
        return

    path = home() / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, path)
        log = stack.enter_context(path.open("a"))
        terminal = os.fdopen(os.dup(2), "w", encoding=sys.stderr.encoding, errors="replace")
        console.stderr.file = stack.enter_context(terminal)
        stack.callback(setattr, console.stderr, "file", sys.stderr)
        stack.enter_context(_pointed(sys.stdout, log))
        stack.enter_context(_pointed(sys.stderr, log))
        try:
            yield
        except Exception as error:
            if not isinstance(error, TextrayError | OSError):
                error.add_note(f"Ray's and MLflow's output, if there was any, is in {path}")
            raise


@contextmanager
def _pointed(stream: TextIO, target: TextIO) -> Iterator[None]:
    stream.flush()
    saved = os.dup(stream.fileno())
    os.dup2(target.fileno(), stream.fileno())
    try:
        yield
    finally:
        stream.flush()
        os.dup2(saved, stream.fileno())
        os.close(saved)


def _remove_if_empty(path: Path) -> None:
    if not path.stat().st_size:
        path.unlink()
