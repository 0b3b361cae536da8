"""Whole commands against the bare step and the bare engine, on the same rows and cores.

    python benchmarks/pipeline.py AG_NEWS/train.csv.gz --epochs 2 --model vdcnn

It trains a model on the file, and scores the file's texts over and over with it. A command's time
is all of it, from Python's start. The bare rate is the mean of one timing before and one after.
"""

import argparse
import csv
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

import textray
from racing import sample
from textray import models
from textray.corpus.columns import SourceColumns
from textray.inference import devices, network
from textray.inference.config import ModelConfig
from textray.jobs import Recipe
from textray.text.ragged import Examples
from textray.training import startup
from textray.training.schedule import Schedule
from textray.training.step import TrainStep

WARM_SECONDS, BARE_SECONDS, SCORED_AT_ONCE = 4, 12, 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--model", default="vdcnn", choices=["charcnn", "vdcnn"])
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--minutes", type=float, default=2.5, help="of scoring")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--workers", type=int, help="for scoring; training then takes one, on Ray")
    options = parser.parse_args()

    devices.dedicate_process(torch.get_num_threads())
    texts = sample(options.data, 2**26)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TEXTRAY_HOME"] = scratch
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        model = train(options, texts, Path(scratch))
        score(options, model, texts, Path(scratch))


def train(options, texts, scratch):
    rows = textray.prepare(options.data, scratch / "counted").splits["train"]
    family = models.family(options.model)
    config = ModelConfig(options.model, {}, family.encoder, list("abcd"), SourceColumns())
    (net := network.build(config)).initialise(paper=False)
    schedule = Schedule.of(
        Recipe(epochs=options.epochs), rows, family.settings_type().training_defaults
    )
    device, size = devices.choose("auto"), schedule.batch_size
    half = devices.mixed_precision(device)
    trainer = TrainStep(options.model, net.to(device), schedule, np.ones(4), half)
    examples = Examples(family.encoder(texts), np.arange(len(texts)) % 4)

    if trainer.can_capture:
        shares = [examples.take(np.arange(i, i + size) % len(texts)) for i in range(0, 8192, size)]
        startup.choose_way(trainer, shares, schedule.steps, math.inf)

    def step(rows):
        return trainer.step(examples.take(rows), 0)

    before = bare_rate(step, size, len(texts))
    settings = ["--epochs", options.epochs, "--set", f"length={family.encoder.length}"]
    settings += ["--workers", 1] * bool(options.workers)
    result, seconds = command("train", options.data, "--model", options.model, *settings)
    bare = before, bare_rate(step, size, len(texts))
    report(f"train {options.model}", options.epochs * rows, seconds, bare)
    return result["model"]


def score(options, model, texts, scratch):
    classifier = textray.load(model, precision=options.precision)
    [(encoder, engine, _)] = classifier.members
    ids = encoder(texts)

    def run(rows):
        return engine.probabilities(ids.take(rows))

    before = bare_rate(run, SCORED_AT_ONCE, len(texts))
    rows = round(60 * options.minutes * before)
    with (data := scratch / "texts.csv").open("w", encoding="utf-8", newline="") as file:
        lines = ([" ".join(fields)] for fields in cycle(texts.to_pylist()))
        csv.writer(file).writerows([["text"], *islice(lines, rows)])
    settings = ["--text", "text", "--precision", options.precision, "--out", scratch / "scores"]
    settings += ["--workers", options.workers] * bool(options.workers)
    result, seconds = command("score", model, data, *settings)
    bare = before, bare_rate(run, SCORED_AT_ONCE, len(texts))
    report(f"score, {options.precision}", result["rows"], seconds, bare)


def bare_rate(work, at_once, among):
    rng = np.random.default_rng(0)
    for seconds in WARM_SECONDS, BARE_SECONDS:
        began, rows = time.monotonic(), 0
        while time.monotonic() - began < seconds:
            work(rng.integers(among, size=at_once))
            rows += at_once
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    return rows / (time.monotonic() - began)


def command(*arguments):
    began, line = time.monotonic(), [sys.executable, "-m", "textray", *map(str, arguments)]
    return json.loads(subprocess.check_output([*line, "--json"])), time.monotonic() - began


def report(title, rows, seconds, bare):
    rate = rows / seconds
    print(
        f"{title}: {rows:,} rows in {seconds:.0f} s, {rate:,.0f} rows/s. "
        f"Bare: {bare[0]:,.0f} and {bare[1]:,.0f} rows/s. Share: {rate / np.mean(bare):.0%}.",
        flush=True,
    )


if __name__ == "__main__":
    main()
