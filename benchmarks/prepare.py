"""`textray prepare` against `gzip -dc` of the same file: time, memory, disk and exact counts.

    python benchmarks/prepare.py tenth.txt.gz whole.txt.gz

The dumps come from snap_dump.py. Memory is the peak, over looks twice a second, of the summed
proportional set sizes of the command and all its descendants, Ray's object store included. Disk is
the peak of the spills and the result together. Both lie beside the dump, and are removed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

GB = 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dumps", type=Path, nargs="+")
    print(f"{'records':>12}{'gzip s':>9}{'prepare s':>11}{'ratio':>7}", end="")
    print(f"{'cores busy':>12}{'memory GB':>11}{'disk GB':>9}{'result GB':>11}")
    for dump in parser.parse_args().dumps:
        began = time.perf_counter()
        subprocess.run(["gzip", "-dc", dump], stdout=subprocess.DEVNULL, check=True)
        unzipping = time.perf_counter() - began

        with tempfile.TemporaryDirectory(dir=dump.parent) as folder:
            found, seconds, cores, memory, disk = prepare(dump, Path(folder))
            result = size(Path(folder, "out"))
        for key, expected in json.loads(dump.with_suffix(".counts").read_text()).items():
            if found[key] != expected:
                raise SystemExit(f"{dump} has {key} {expected}, but prepare found {found[key]}.")
        if sum(found["splits"].values()) != found["rows"] - found["duplicates"]:
            raise SystemExit(f"The splits of {dump} do not add up: {found['splits']}.")
        print(
            f"{found['rows']:12,}{unzipping:9.1f}{seconds:11.1f}{seconds / unzipping:7.2f}", end=""
        )
        print(f"{cores:12.2f}{memory / GB:11.2f}{disk / GB:9.1f}{result / GB:11.1f}", flush=True)


def prepare(dump, folder):
    command = [sys.executable, "-m", "textray", "prepare", dump, "--out", folder / "out", "--json"]
    environment = {**os.environ, "TEXTRAY_HOME": str(folder / "home")}
    memory = disk = 0
    psutil.cpu_percent()
    began = time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        while True:
            memory, disk = max(memory, resident(process)), max(disk, size(folder))
            with suppress(subprocess.TimeoutExpired):
                output, _ = process.communicate(timeout=0.5)
                break
    seconds, cores = time.perf_counter() - began, psutil.cpu_percent() / 100 * os.cpu_count()
    if not output:
        raise SystemExit("prepare failed.")
    return json.loads(output), seconds, cores, memory, disk


def resident(top):
    total = 0
    for process in (top, *top.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def size(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total


if __name__ == "__main__":
    main()
