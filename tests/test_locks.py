import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from textray import TextrayError
from textray.storage import folders, paths

HOLD = """
import sys
from textray import locks, places
locks.RENEW_SECONDS = 0.2
with locks.locked(places.locate(sys.argv[1]), "busy"):
    print(flush=True)
    input()
"""


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(folders, "RENEW_SECONDS", 0.2)
    monkeypatch.setattr(folders, "LAPSE_SECONDS", 4)


def test_a_live_job_keeps_others_out_and_a_killed_one_does_not(root):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, str(root)], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(TextrayError, match="busy"), folders.locked(root, "busy"):
            pass
        holder.kill()
    with folders.locked(root, "busy") as confirm:
        confirm()
    assert paths.names_in(root) == set()


def test_of_jobs_that_start_together_no_two_hold_the_lock(root):
    start, end = threading.Barrier(4), threading.Barrier(4)

    def contend(_):
        start.wait()
        try:
            with folders.locked(root, "busy"):
                end.wait(60)
                return 1
        except TextrayError:
            end.wait(60)
            return 0

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(contend, range(4))) <= 1


def test_a_job_that_slept_past_its_lease_writes_no_more(bucket, monkeypatch):
    with monkeypatch.context() as asleep:
        asleep.setattr(folders._Lease, "_keep_renewing", lambda _: None)
        with folders.locked(bucket / "out", "busy") as confirm:
            asleep.undo()
            with folders.locked(bucket / "out", "busy"):
                pass
            with pytest.raises(TextrayError, match="busy"):
                confirm()
