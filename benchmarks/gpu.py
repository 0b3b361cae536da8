"""All that needs a GPU, the most valuable first, in under nine minutes. `make gpu` runs this.

    python benchmarks/gpu.py [PART...] --data AG_NEWS/ --results gpu-results/

Each part writes to a file of its own as it goes, and one that fails or overruns stops no other.
Without a GPU it rehearses on slim networks, and without --data it makes a corpus up.
"""

import argparse
import csv
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from textray.inference import devices

ROOT = Path(__file__).resolve().parents[1]
ON_GPU = devices.usable_gpus()[0] > 0
SECONDS, LEAST_SECONDS = 515, 10  # for all parts, and for one to be worth starting
CLEAN_UP_SECONDS = 10
GPU_TESTS = "gpu", "inference", "models/test_every_family.py", "training/test_loop.py"
WHOLE_PRODUCT = "ray", "mlflow", "pydantic"
VDCNN = ["--model", "vdcnn", *([] if ON_GPU else ["--set", "width=0.0625", "--set", "length=64"])]
ONE_EPOCH = ["--epochs", 1]


class Bench:
    """What a part works with: the corpus, an empty folder, its log and its deadline."""

    def __init__(self, data, folder, log, seconds):
        self.data, self.folder, self.log = data, folder, log
        self.deadline = time.monotonic() + seconds

    def file(self, split):
        return next(self.data.glob(f"{split}.*"))

    def left(self):
        return max(self.deadline - time.monotonic(), 0)

    def printed(self):
        return Path(self.log.name).read_text()

    def run(self, *arguments):
        with self.started(*arguments) as process:
            if process.wait(self.left()):
                raise subprocess.CalledProcessError(process.returncode, arguments[:3])

    @contextmanager
    def started(self, *arguments):
        """Python with these arguments. Whatever it started is ended with it."""
        words = list(map(str, arguments))
        print("$ python", *words, file=self.log, flush=True)
        ours = {"TEXTRAY_HOME": str(self.folder), "PYTHONUNBUFFERED": "1"}
        theirs = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "RAY_ADDRESS", "TEXTRAY_STORAGE")
        environment = {k: v for k, v in os.environ.items() if k not in theirs} | ours
        output, began = {"stdout": self.log, "stderr": self.log}, time.monotonic()
        process = subprocess.Popen(
            [sys.executable, *words], cwd=ROOT, env=environment, process_group=0, **output
        )
        try:
            yield process
        finally:
            process.terminate()  # textray then stops its Ray
            with suppress(subprocess.TimeoutExpired):
                process.wait(CLEAN_UP_SECONDS)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            print(f"[{time.monotonic() - began:.0f} s]", file=self.log, flush=True)


def tests(bench):
    together = ["-n", 8] if find_spec("xdist") and ON_GPU else []
    files = [f"tests/{name}" for name in GPU_TESTS]
    bench.run("-m", "pytest", *files, "-k", "cuda", "-v", "--tb=short", *together)


def speed(bench):
    bench.run("benchmarks/gpu_speed.py")


def commands(bench):
    """The main job through Ray: train, then score."""
    settings = [*VDCNN, *([] if ON_GPU else ONE_EPOCH), "--workers", 1]
    bench.run("-m", "textray", "train", bench.data, *settings, "--name", "news")
    out = ["--out", bench.folder / "scores", "--workers", 1]
    bench.run("-m", "textray", "score", "news", bench.file("test"), *out)


def tune(bench):
    """Two trials at once, which share the card."""
    search = ["--space", "pooling=max,conv", "--concurrent", 2, "--set", "grace=1"]
    search += ["--workers", 1]  # or so small a search would not go through Ray
    bench.run("-m", "textray", "tune", bench.file("test"), *VDCNN, *ONE_EPOCH, *search)


def resume(bench):
    """Kill a run after its first checkpoint, and run the same command again."""
    command = ["-m", "textray", "train", bench.file("test"), *VDCNN, "--epochs", 8]
    with bench.started(*command) as process:
        while "Epoch 1:" not in bench.printed() and process.poll() is None and bench.left():
            time.sleep(0.02)
        process.kill()
    bench.run(*command)
    if "Resuming run" not in bench.printed():
        raise RuntimeError("the second run did not resume the first")


def profile(bench):
    bench.run("benchmarks/gpu_speed.py", "--profile")


def learning(bench):
    bench.run("benchmarks/gpu_learning.py", bench.file("train"))


class Part(NamedTuple):
    run: Callable[[Bench], None]
    seconds: int  # at most, so that the later parts get their turn
    needs: tuple[str, ...] = ()


PARTS = {
    "tests": Part(tests, 130, ("pytest",)),
    "speed": Part(speed, 180),
    "commands": Part(commands, 150, WHOLE_PRODUCT),
    "tune": Part(tune, 90, WHOLE_PRODUCT),
    "resume": Part(resume, 90, WHOLE_PRODUCT),
    "profile": Part(profile, 90),
    "learning": Part(learning, 120),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"by default all: {' '.join(PARTS)}")
    parser.add_argument("--data", type=Path, help="a folder with train.* and test.*")
    parser.add_argument("--results", type=Path, default=Path("gpu-results"))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}. Choose from: {' '.join(PARTS)}")

    options.results.mkdir(parents=True, exist_ok=True)
    deadline, lines = time.monotonic() + SECONDS, []
    if not ON_GPU:
        lines.append("There is no usable GPU, so this is a rehearsal.")
    with tempfile.TemporaryDirectory() as scratch:
        data = options.data.resolve() if options.data else made_up_corpus(Path(scratch))
        for name in options.parts or PARTS:
            part, log = PARTS[name], options.results / f"{name}.txt"
            left = deadline - time.monotonic()
            seconds = left if options.parts else min(part.seconds, left)
            lines.append(f"{name}: {outcome(part, data, Path(scratch, name), log, seconds)}")
            (options.results / "summary.txt").write_text("\n".join(lines) + "\n")
            print(lines[-1], flush=True)
    print("", f"In {options.results}:", *lines, sep="\n")
    sys.exit(any("FAILED" in line for line in lines))


def outcome(part, data, folder, path, seconds):
    path.unlink(missing_ok=True)  # an earlier run's
    if missing := [name for name in part.needs if not find_spec(name)]:
        return f"skipped: it needs {', '.join(missing)}"
    if seconds < LEAST_SECONDS:
        return "skipped: no time was left"
    began = time.monotonic()
    with path.open("a") as log:
        try:
            part.run(Bench(data, folder, log, seconds))
        except Exception as error:
            for chatter in sorted(folder.glob("logs/*")):
                print(f"{chatter.name} ends:", chatter.read_text()[-8000:], sep="\n", file=log)
            overran = isinstance(error, subprocess.TimeoutExpired)
            return f"FAILED: {f'it was stopped after {seconds:.0f} s' if overran else error}"
    return f"passed in {time.monotonic() - began:.0f} s"


def made_up_corpus(scratch):
    """Texts of about 250 characters, in which one word gives the label away."""
    rng, folder = random.Random(0), scratch / "corpus"
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 7))) for _ in range(500)]
    folder.mkdir()
    for split, rows in ("train", 20_000), ("test", 5000):
        with (folder / f"{split}.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["text", "label"])
            for label in rng.choices(["world", "sports", "business", "science"], k=rows):
                text = rng.choices(words, k=rng.randint(10, 80))
                text.insert(rng.randint(0, 5), label)
                table.writerow([" ".join(text), label])
    return folder


if __name__ == "__main__":
    main()
