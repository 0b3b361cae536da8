"""The command line: turn arguments into a job, and print its result."""

import io
import os
import signal
import sys

from textray.cli.commands import app
from textray.console import say
from textray.errors import TextrayError


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as on Ctrl-C
    os.environ.setdefault("RAY_LOG_TO_DRIVER", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that cannot show a label
    try:
        app(prog_name="textray")
    except (TextrayError, OSError) as error:
        say(f"Error: {error}", "red")
        sys.exit(2)
