import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from textray import TextrayError
from textray.storage import folders, paths

RENEW_SECONDS = 0.1
SHORT_LAPSE_SECONDS = 0.4
HOLD = f"""
import sys
from textray.storage import folders, paths
folders.RENEW_SECONDS = {RENEW_SECONDS}
with folders.locked(paths.locate(sys.argv[1]), "busy"):
    print("locked", flush=True)
    input()
"""


@pytest.fixture(autouse=True)
def quick_renewals(monkeypatch):
    """A test shortens the lapse only once the holder is dead, so a slow machine cannot fail it."""
    monkeypatch.setattr(folders, "RENEW_SECONDS", RENEW_SECONDS)


def test_a_live_job_keeps_others_out_and_a_killed_one_does_not(root, monkeypatch):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, str(root)], **pipes) as holder:
        assert holder.stdout.readline() == b"locked\n"
        with pytest.raises(TextrayError, match="busy"), folders.locked(root, "busy"):
            pass
        holder.kill()
    monkeypatch.setattr(folders, "LAPSE_SECONDS", SHORT_LAPSE_SECONDS)
    with folders.locked(root, "busy") as confirm:
        confirm()
    assert paths.names_in(root) == set()


def test_of_jobs_that_start_together_no_two_hold_the_lock(root):
    start = threading.Barrier(4)

    def gets_the_lock():
        try:
            held.enter_context(folders.locked(root, "busy"))
        except TextrayError:
            return False
        return True

    def contend(_):
        start.wait()
        return gets_the_lock()

    with ExitStack() as held, ThreadPoolExecutor(4) as executor:
        holders = sum(executor.map(contend, range(4)))
        if not holders and not isinstance(root, Path):
            # In a bucket all may see each other and give way. They must then leave it free.
            assert paths.names_in(root) == set()
            holders = int(gets_the_lock())
        assert holders == 1
        assert not gets_the_lock()


def test_a_job_that_slept_past_its_lease_writes_no_more(bucket, monkeypatch):
    monkeypatch.setattr(folders, "LAPSE_SECONDS", SHORT_LAPSE_SECONDS)
    with monkeypatch.context() as asleep:
        asleep.setattr(folders._Lease, "_keep_renewing", lambda _: None)
        with folders.locked(bucket / "out", "busy") as confirm:
            asleep.undo()
            with folders.locked(bucket / "out", "busy"):
                pass
            with pytest.raises(TextrayError, match="busy"):
                confirm()
