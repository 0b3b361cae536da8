import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from textray import TextrayError, locks, places

HOLD = """
import sys
from textray import locks, places
locks.RENEW_SECONDS = 0.2
with locks.held(places.locate(sys.argv[1]), "busy"):
    print(flush=True)
    input()
"""


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.2)
    monkeypatch.setattr(locks, "LAPSE_SECONDS", 4)


def test_a_live_job_keeps_others_out_and_a_killed_one_does_not(root):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, str(root)], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(TextrayError, match="busy"), locks.held(root, "busy"):
            pass
        holder.kill()
    with locks.held(root, "busy") as confirm:
        confirm()
    assert places.names_in(root) == set()


def test_of_jobs_that_start_together_no_two_hold_the_lock(root):
    start, end = threading.Barrier(4), threading.Barrier(4)

    def contend(_):
        start.wait()
        try:
            with locks.held(root, "busy"):
                end.wait(60)
                return 1
        except TextrayError:
            end.wait(60)
            return 0

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(contend, range(4))) <= 1


def test_a_job_that_slept_past_its_lease_writes_no_more(bucket, monkeypatch):
    with monkeypatch.context() as asleep:
        asleep.setattr(locks._Lease, "_keep_renewing", lambda _: None)
        with locks.held(bucket / "out", "busy") as confirm:
            asleep.undo()
            with locks.held(bucket / "out", "busy"):
                pass
            with pytest.raises(TextrayError, match="busy"):
                confirm()
