"""Send SIGKILL to each verb that writes, at seeded random moments, and check what it leaves.

    python benchmarks/kills.py --kills 300 --seed 0

After a kill, a user must find the old result or the new one, whole. The same command must then end
as it does when nothing breaks. `kill_cases.py` has the commands, and how their results are read.

Commands and their workers are forked from this process, which has imported the libraries, so a
kill costs seconds and lands in the work. None of them starts Ray: `kill_scoring.py` covers that.
"""

import argparse
import gc
import importlib
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

# One thread for each process: the jobs are tiny, and torch's threads do not survive a fork.
os.environ["OMP_NUM_THREADS"] = "1"  # torch reads it as it is imported
os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # textray counts its cores with joblib

import psutil

import kill_cases
from textray import cli
from textray.cluster import local

PATIENCE = 300  # seconds, after which a command counts as hung
DRIVER_ALONE = 0.3  # the share of kills that spare the driver's workers


class Failure(Exception):
    """The product broke a promise."""


@dataclass
class Unbroken:
    """What a case does when it is not killed. An ending is an exit code and a result."""

    old: dict
    first: tuple[int, dict]
    second: tuple[int, dict]  # of the same command, run again after it has ended
    seconds: float


class Sandbox:
    """A folder in which commands run, and which is reset for each of them.

    Its path never changes, because a store names its models by their absolute paths.
    """

    def __init__(self, root):
        self.root = root
        self.folder = root / "work"
        self.log = root / "log"
        self.folder.mkdir()
        kill_cases.write_data(self.folder)
        for command in kill_cases.SETUP:
            if self.run(command):
                raise SystemExit(f"`textray {command}` failed:\n{self.said()}")
        self.folder.rename(root / "template")

    def reset(self, case):
        """Lay out the inputs, the home and the old result that a case starts with."""
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self.root / "template", self.folder)
        if not case.used_home:
            shutil.rmtree(self.folder / "home")
        if case.overwrite:
            (self.folder / f"old-{case.verb}").rename(self.folder / kill_cases.OUT)

    def start(self, command):
        """Start `textray COMMAND`, and return its process."""
        return self._fork(self._be_textray, command)

    def run(self, command):
        """Run `textray COMMAND` to its end, and return its exit code."""
        return self._wait(self.start(command))

    def result(self, case):
        """Read the result as a user would. It raises `Failure` if that ends in a traceback."""
        if self._wait(self._fork(self._write_result, case)):
            raise Failure(f"The result cannot be read:\n{self.said()}")
        return json.loads((self.root / "result.json").read_text())

    def said(self):
        """Return the last lines that the latest process printed."""
        return "\n".join(self.log.read_text().splitlines()[-12:])

    def _fork(self, target, argument):
        def child():
            os.setpgid(0, 0)
            os.chdir(self.folder)
            os.environ["TEXTRAY_HOME"] = str(self.folder / "home")
            with self.log.open("w") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            target(argument)
            (self.root / "modules").write_text("\n".join(sys.modules))

        gc.freeze()  # or each child's collector would visit, and so copy, all of our memory
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        with suppress(ProcessLookupError):
            os.setpgid(process.pid, process.pid)  # a kill may come before the child has run
        return process

    def _wait(self, process):
        process.join(PATIENCE)
        if process.exitcode is None:
            os.killpg(process.pid, signal.SIGKILL)
            raise Failure(f"It hung for {PATIENCE} s:\n{self.said()}")
        self._import_what_the_child_did()
        return process.exitcode

    def _import_what_the_child_did(self):
        listing = self.root / "modules"
        if listing.exists():
            for name in listing.read_text().split():
                with suppress(Exception):  # some modules are made at run time, and have no file
                    importlib.import_module(name)
            listing.unlink()

    def _be_textray(self, command):
        local.subprocess = SimpleNamespace(Popen=fork_worker, DEVNULL=None)
        sys.argv = ["textray", *command.split()]
        try:
            cli.main()
        except SystemExit as ending:
            if ending.code:
                raise

    def _write_result(self, case):
        (self.root / "result.json").write_text(json.dumps(case.read_result()))


def fork_worker(_command, pass_fds, **_options):
    """Start the local backend's worker by a fork, where the product starts a new Python."""
    [connection] = pass_fds
    gc.freeze()  # the driver's garbage must not close descriptors here
    if pid := os.fork():
        return psutil.Process(pid)
    try:
        os.closerange(3, connection)  # a worker has none of the driver's locks and pipes
        os.closerange(connection + 1, 1024)
        local.serve(connection)
    finally:
        os._exit(1)


def run_unbroken(sandbox, case):
    """Run a case twice with no kill, to learn its right results and how long it takes."""
    sandbox.reset(case)
    old = sandbox.result(case)
    began = time.monotonic()
    code = sandbox.run(case.command)
    seconds = time.monotonic() - began
    if code != case.exit_code:
        raise Failure(f"With no kill, it ended with {code}:\n{sandbox.said()}")
    first = code, sandbox.result(case)
    if code == 0 and first[1] == old:
        raise Failure("With no kill, the new result cannot be told from the old one.")
    second = sandbox.run(case.command), sandbox.result(case)
    return Unbroken(old, first, second, seconds)


def kill(sandbox, case, unbroken, rng, driver_alone):
    """Start the command until a kill finds it alive. Return the delay and the workers it had."""
    while True:
        sandbox.reset(case)
        delay = rng.random() * unbroken.seconds
        began = time.monotonic()
        process = sandbox.start(case.command)
        process.join(delay)
        workers = []
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            if process.exitcode is None:
                workers = psutil.Process(process.pid).children()
                send = os.kill if driver_alone else os.killpg
                send(process.pid, signal.SIGKILL)
        process.join()
        if process.exitcode == -signal.SIGKILL:
            return delay, workers
        if process.exitcode != case.exit_code:
            raise Failure(f"With no kill, it ended with {process.exitcode}:\n{sandbox.said()}")
        unbroken.seconds = time.monotonic() - began  # it was quicker than when it was measured


def check(sandbox, case, unbroken, workers):
    """Check what a kill left, and then the same command. Return which result the kill left."""
    _, new = unbroken.first
    left = sandbox.result(case)
    for name, value in left.items():
        if value not in (unbroken.old[name], new[name]):
            raise Failure(f"The kill left {name} neither old nor new: {str(value)[:200]}")

    # Once a command has done all its work, the next is a second command: it adds a version, or it
    # asks for --overwrite.
    endings = [unbroken.first]
    if left == new and not any(sandbox.folder.glob("home/unfinished/*/*.json")):
        endings.append(unbroken.second)
    code = sandbox.run(case.command)
    said = sandbox.said()
    if (code, sandbox.result(case)) not in endings:
        raise Failure(f"The same command ended with {code}, and not as it should:\n{said}")

    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            if worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
                worker.kill()
                raise Failure("A worker outlived its driver.")
    return "old" if left == unbroken.old else "new"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbs", nargs="+", choices=kill_cases.VERBS, default=kill_cases.VERBS)
    parser.add_argument("--first", type=int, default=0, help="the number of the first kill")
    options = parser.parse_args()
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "RAY_ADDRESS", "TEXTRAY_STORAGE"):
        os.environ.pop(name, None)

    tally = Counter()
    references = {}
    with tempfile.TemporaryDirectory() as scratch:
        sandbox = Sandbox(Path(scratch).resolve())
        for number in range(options.first, options.first + options.kills):
            turn, position = divmod(number, len(options.verbs))
            cases = kill_cases.cases_of(options.verbs[position])
            case = cases[(options.seed + turn + position) % len(cases)]
            rng = random.Random(f"{options.seed}/{number}")
            driver_alone = rng.random() < DRIVER_ALONE
            line = f"{number:4}  {case!s:<32}{'driver' if driver_alone else 'group':<7}"
            try:
                if case not in references:
                    references[case] = run_unbroken(sandbox, case)
                delay, workers = kill(sandbox, case, references[case], rng, driver_alone)
                line += f"at {delay:5.2f} of {references[case].seconds:5.2f} s  "
                outcome = check(sandbox, case, references[case], workers)
                print(f"{line}left the {outcome} result", flush=True)
            except Failure as failure:
                outcome = "failed"
                again = f"--seed {options.seed} --first {number} --kills 1"
                print(f"{line}FAILED: textray {case.command}\n{failure}")
                print(f"To repeat it: {again} --verbs {' '.join(options.verbs)}", flush=True)
            tally[outcome] += 1

    print(
        f"Of {options.kills} kills, {tally['old']} left the old result, {tally['new']} left the "
        f"new one, and {tally['failed']} failed."
    )
    sys.exit(1 if tally["failed"] else 0)


if __name__ == "__main__":
    main()
