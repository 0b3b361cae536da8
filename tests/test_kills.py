"""The short form of `benchmarks/kills.py`: one SIGKILL for each verb that writes."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "benchmarks/kills.py"


@pytest.mark.slow
def test_a_kill_leaves_a_whole_result_and_the_same_command_ends_well():
    ended = subprocess.run([sys.executable, SCRIPT, "--kills", "7"], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert ended.stdout.count(" s  left the ") == 7
