"""Peak memory of `score` and `train`, on some rows and on ten times as many.

    python benchmarks/memory.py ag_news/train.csv.gz --rows 300000

The rows are the file's, numbered and repeated, in one gzip file. Memory is measured as in
prepare.py, over the whole command. Training is one whole epoch, on a slim network.
"""

import argparse
import csv
import gzip
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import psutil

from prepare import GB, resident
from slim import WIDTH, save_slim_model
from textray.corpus import chunks, planning
from textray.jobs import Reading


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--commands", nargs="+", default=["score", "train"])
    options = parser.parse_args()
    [source] = planning.plan([options.data], Reading())
    sample = [row for chunk in chunks.read(source) for row in chunk.usable.to_pylist()]
    settings = [f"--set={each}" for each in (f"width={WIDTH}", "length=64", "batch_size=1024")]

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TEXTRAY_HOME"] = f"{scratch}/home"
        save_slim_model(Path(scratch, "model"))
        print(f"{'':8}{'rows':>12}{'seconds':>9}{'memory GB':>11}{'ratio':>7}{'workers GB':>12}")
        first = {}
        for rows in (options.rows, 10 * options.rows):
            data = write(Path(scratch, f"rows{rows}.csv.gz"), sample, rows)
            arguments = {
                "score": [f"{scratch}/model", data, "--out", f"{scratch}/scores{rows}"],
                "train": [data, "--model", "vdcnn", "--epochs", "1", *settings],
            }
            for command in options.commands:
                seconds, peak, workers = measure([command, *arguments[command], "--workers=1"])
                ratio = peak / first.setdefault(command, peak)
                print(f"{command:8}{rows:12,}{seconds:9.0f}{peak / GB:11.2f}{ratio:7.2f}", end="")
                print(f"{workers / GB:12.2f}", flush=True)


def write(path, sample, rows):
    with gzip.open(path, "wt", compresslevel=1, encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        numbered = zip(range(rows), cycle(sample))
        writer.writerows((f"{' '.join(row['fields'])} {i}", row["label"]) for i, row in numbered)
    return path


def measure(arguments):
    """The seconds, the peak of all processes, and the peak of those that run the network."""
    peak, workers, began = 0, 0, time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen([sys.executable, "-m", "textray", *arguments], **quiet) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, resident(process))
                family = process.children(recursive=True)
                names = ("ray::MapWorker", "ray::RayTrainW")
                workers = max(
                    workers, sum(resident(p) for p in family if p.name().startswith(names))
                )
            time.sleep(0.5)
    if process.returncode:
        raise SystemExit(f"textray {arguments[0]} failed.")
    return time.perf_counter() - began, peak, workers


if __name__ == "__main__":
    main()
