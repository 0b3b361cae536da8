"""The `textray` command, run inside the test's own process to spare seconds of imports."""

import io
import signal
import subprocess
import sys
import tempfile

import pytest

from textray.cli import main


def run_cli(*arguments, input=""):
    """Run the command, and return what `subprocess.run` would. A bug's exception is raised.

    Its output goes to real files, since `cli/logs.py` moves file descriptors.
    """
    command = ["textray", *map(str, arguments)]
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as stdout,
        tempfile.TemporaryFile("w+", encoding="utf-8") as stderr,
        pytest.MonkeyPatch.context() as patch,
    ):
        stdin = input.encode() if isinstance(input, str) else input
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        patch.setattr(sys, "stdout", stdout)
        patch.setattr(sys, "stderr", stderr)
        patch.setattr(sys, "argv", command)
        patch.setenv("RAY_LOG_TO_DRIVER", "0")  # or `main` would set it for every later test
        try:
            with pytest.raises(SystemExit) as ended:
                main()
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, ended.value.code, stdout.read(), stderr.read())
