"""What the terminal shows, however a command ends. These processes import nothing heavy."""

import os
import signal
import subprocess
import sys

import pytest

# The command line, with one more command that ends as the test says.
SCRIPT = """
import os, resource, signal, sys, time
from textray import TextrayError, cli
from textray.cli.logs import diverted

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGINT, signal.default_int_handler)

@cli.app.command()
def end():
    with diverted():
        os.write(2, b"Ray's last words")
        {ending}

cli.main()
"""


@pytest.fixture
def end(tmp_path):
    """A function that runs the script, and returns its result and its log."""
    home = tmp_path / """my home; $(touch ran) `touch ran` "a" 'b' %s \\n *"""

    def run(ending):
        result = subprocess.run(
            [sys.executable, "-c", SCRIPT.format(ending=ending), "end"],
            env={**os.environ, "TEXTRAY_HOME": str(home)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
            start_new_session=True,  # so that its process group holds nothing else
        )
        [log] = (home / "logs").iterdir()
        assert log.read_text() == "Ray's last words"
        assert list(tmp_path.iterdir()) == [home]
        return result, log

    return run


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("os.abort()", -signal.SIGABRT),
        ("os._exit(1)", 1),
        ("os.killpg(0, signal.SIGKILL)", -signal.SIGKILL),
    ],
)
def test_if_ray_aborts_the_process_the_terminal_says_so_and_names_the_log(end, ending, code):
    result, log = end(ending)
    assert (result.returncode, result.stdout) == (code, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("textray ended abruptly")
    assert "The same command resumes" in line
    assert line.endswith(str(log))


@pytest.mark.parametrize(
    ("ending", "code", "said"),
    [
        ("pass", 0, ""),
        ("raise TextrayError('Fix it.')", 2, "Error: Fix it."),
        ("raise OSError('No space.')", 2, "Error: No space."),
        ("os.killpg(0, signal.SIGINT); time.sleep(30)", 130, ""),  # as Ctrl-C does
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(30)", 130, ""),
    ],
)
def test_an_orderly_end_raises_no_alarm(end, ending, code, said):
    result, _ = end(ending)
    assert (result.returncode, result.stdout, result.stderr.strip()) == (code, "", said)
