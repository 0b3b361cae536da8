"""Run `textray train` with nothing but a budget on each corpus, and print what it reached.

    python benchmarks/auto.py ag_news/ imdb/ --budget 10m

A corpus is a folder with a train and a test file. Time is the whole command's, the test included.
Each model is registered under its corpus's name.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

from textray.console import duration


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--budget", default="10m")
    arguments = parser.parse_args()

    print("| Corpus | Winner | Test accuracy | ECE | Time | Rows/s |\n|---|---|---|---|---|---|")
    accuracies = []
    for corpus in arguments.corpora:
        command = [sys.executable, "-m", "textray", "train", corpus, "--budget", arguments.budget]
        began = time.monotonic()
        run = json.loads(subprocess.check_output([*command, "--json"]))
        test, speed = run["test"], run["race"]["leaderboard"][0]["rows_per_second"]
        accuracies.append(test["accuracy"])
        print(
            f"| {Path(corpus).name} | `{run['family']}` | {test['accuracy']:.2%} "
            f"| {test['ece']:.3f} | {duration(time.monotonic() - began)} | {speed:,.0f} |",
            flush=True,
        )
    print(f"| Mean | | {fmean(accuracies):.2%} | | | |")


if __name__ == "__main__":
    main()
