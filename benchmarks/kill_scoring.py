"""Kill `textray score` with SIGKILL at seeded random moments, run it again, and check the folder.

    python benchmarks/kill_scoring.py --kills 30 --seed 0

Each kill has a folder of its own. After the rerun, that must equal the unbroken run's, bit for bit,
and no part that was there before may have been scored again.
"""

import argparse
import csv
import gzip
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

MOMENTS = ("driver", "actor", "mid-write", "before _SUCCESS", "all processes", "after _SUCCESS")
FILES = {"huge.csv.gz": 24_000, "small.csv": 1500, "tiny.csv": 3}
WORDS = ["the", "box", "came", "late", "and", "was", "superb", "awful", "fine", "é", "\n", '"']


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["TEXTRAY_HOME"] = str(folder / "home")
        make_inputs(folder, rng)
        began = time.monotonic()
        finish(start(folder, "unbroken"))
        seconds, expected = time.monotonic() - began, read(folder / "unbroken")
        records = [(f"data/{name}", row) for name, rows in FILES.items() for row in range(rows)]
        if (
            list(zip(*expected.select(["source", "row"]).to_pydict().values(), strict=True))
            != records
        ):
            raise SystemExit("The unbroken run does not have each record once.")
        parts, orphans = len(written(folder / "unbroken")), set()

        print(f"{'kill':>4}  {'moment':<16}{'parts':>7}{'rows kept':>11}{'rows left':>13}")
        for number in range(options.kills):
            moment, out = MOMENTS[number % len(MOMENTS)], folder / f"killed-{number}"
            orphans |= interrupt(
                folder, out, moment, rng.randrange(parts - 4), rng.uniform(0.1, 0.8) * seconds
            )
            before = written(out)
            kept = sum(len(read(out / name)) for name in before)
            result = finish(start(folder, out.name))
            if not read(out).equals(expected):
                raise SystemExit(f"After kill {number} ({moment}), the scores are others.")
            if before.items() - written(out).items() or kept + result["new_rows"] != len(records):
                raise SystemExit(f"After kill {number} ({moment}), finished rows were redone.")
            if {path.name for path in out.iterdir()} != {"_SUCCESS", *written(out)}:
                raise SystemExit(f"After kill {number} ({moment}), {out} is not tidy.")
            print(f"{number:4}  {moment:<16}{len(before):7}{kept:11,}{result['new_rows']:13,}")
            sys.stdout.flush()
    psutil.wait_procs(list(filter(title, orphans)), timeout=90)  # Ray's two agents take a minute
    if alive := list(filter(title, orphans)):
        for process in alive:
            process.kill()
        raise SystemExit(f"{len(alive)} of Ray's processes outlived their job.")
    print(f"After each of {options.kills} kills, all {len(records):,} records were there once.")


def interrupt(folder, out, moment, part, delay):
    """Kill once `part` parts are written. `all processes` may also come during start-up.

    It returns the processes that the job had.
    """
    job = start(folder, out.name, moment, part)
    began, family = time.monotonic(), set()

    def is_time():
        if moment == "all processes" and time.monotonic() - began > delay:
            return True
        return moment in ("driver", "actor", "all processes") and len(written(out)) > part

    while job.poll() is None and not is_time():
        with suppress(psutil.Error):
            family |= set(job.children(recursive=True))
        time.sleep(0.05)

    if moment == "actor":
        actors = [p for p in job.children(recursive=True) if "ray::MapWorker" in title(p)]
        actors[0].kill()
        finish(job)  # it goes on by itself
        return family
    victims = {"driver": [job], "all processes": [job, *family]}.get(moment, [])
    for process in victims:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    if job.wait() != -signal.SIGKILL:
        raise SystemExit(f"The job ended with {job.returncode} before it was killed ({moment}).")
    return family


def doomed(moment, part):
    """Be `textray`, and die at a step of writing that is too brief to be hit from outside."""
    from textray.cli import main

    def audit(event, arguments):
        nonlocal part
        if event == "os.rename" and (target := Path(arguments[1]).name):
            if moment == "mid-write" and target.startswith("part-") and (part := part - 1) < 0:
                os.truncate(arguments[0], Path(arguments[0]).stat().st_size // 2)
                os.kill(os.getpid(), signal.SIGKILL)
            if moment == "before _SUCCESS" and target == "_SUCCESS":
                os.kill(os.getpid(), signal.SIGKILL)
        if (event, moment) == ("os.remove", "after _SUCCESS") and "_STARTED" in str(arguments[0]):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)
    main()


def start(folder, out, moment=None, part=0):
    program = [__file__, "--doomed", moment, str(part)] if moment else ["-m", "textray"]
    command = [sys.executable, *program, "score", "model", "data", "--out", out, "--json"]
    command += ["--max-errors", "1"]  # some texts are blank
    command += ["--workers", "2"]  # or a job so small would have no actors
    return psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish(job):
    output, said = job.communicate(timeout=600)
    if job.returncode:
        raise SystemExit(said.decode())
    return json.loads(output)


def title(process):
    """Empty once it has ended."""
    with suppress(psutil.Error):
        return " ".join(process.cmdline()) if process.is_running() else ""
    return ""


def written(out):
    return {part.name: part.stat().st_mtime_ns for part in out.glob("part-*")}


def read(path):
    import pyarrow.parquet as pq

    return pq.read_table(path)


def make_inputs(folder, rng):
    from slim import save_slim_model

    save_slim_model(folder / "model")
    (folder / "data").mkdir()
    for name, rows in FILES.items():
        opened = gzip.open if name.endswith(".gz") else open
        with opened(folder / "data" / name, "wt", encoding="utf-8", newline="") as file:
            texts = (" ".join(rng.choices(WORDS, k=rng.randrange(60))) for _ in range(rows))
            csv.writer(file).writerows([("id", "text"), *enumerate(texts)])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--doomed"]:
        _, moment, part = (sys.argv.pop(1) for _ in range(3))
        doomed(moment, int(part))
    else:
        main()
