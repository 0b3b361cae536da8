"""The command line: turn arguments into a job, run it, and print its result."""

import io
import os
import signal
import sys

from textray.cli.commands import app
from textray.console import say
from textray.errors import TextrayError


def main() -> None:
    """Run the `textray` command.

    What the user can fix ends in a short message and exit code 2. Anything else is a bug, and ends
    in its traceback and exit code 1.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as on Ctrl-C
    os.environ.setdefault("RAY_LOG_TO_DRIVER", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that cannot show a label
    try:
        app(prog_name="textray")
    except (TextrayError, OSError) as error:
        say(f"Error: {error}", "red")
        sys.exit(2)
