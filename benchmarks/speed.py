"""textray against its rivals on a CPU, with the same weights, threads and rows.

    python benchmarks/speed.py AG_NEWS/test.csv.gz AMAZON/polarity.ft.txt.gz IMDB/test.parquet
    python benchmarks/speed.py --no-rivals

Scoring is text in and probabilities out. Training is a whole step on 128 rows, with each recipe's
optimiser. The rivals need the `rivals` extra. Without them it needs neither Ray nor MLflow, and
without files it makes its own rows. `gpu_speed.py` is for a GPU.
"""

import argparse
import copy
from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import torch.nn.functional as F
import yaml

import rivals
from racing import Side, race, sample, seconds, show
from textray import models
from textray.corpus.columns import SourceColumns
from textray.inference import devices, network
from textray.inference.classifier import Classifier
from textray.inference.config import Calibration, ModelConfig
from textray.inference.engine import Engine, record_ranges
from textray.jobs import Recipe
from textray.models.base import TrainingDefaults
from textray.models.packed.frames import HAS_ONEDNN, Kernels
from textray.text.ragged import Examples
from textray.training.schedule import Schedule
from textray.training.step import TrainStep

CHARACTERS, NGRAM_CHARACTERS = 2**19, 2**21
PADDED_ROWS = 256  # a padded row costs the same whatever its text
TRAINING_BATCH, STEPS = 128, 2
LABELS = list("abcd")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="*", default=[None])
    parser.add_argument("--model", action="append", help='"FAMILY KEY=VALUE..."; by default three')
    parser.add_argument("--fitted", action="store_true", help="the length that `train` would pick")
    parser.add_argument("--no-rivals", action="store_true", help="but for plain PyTorch")
    parser.add_argument("--only", choices=["scoring", "training"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()

    devices.dedicate_process(options.threads)  # every side gets the tuned allocator
    print(f"{options.threads} threads, torch {torch.__version__}")
    for model in options.model or ["charcnn", "vdcnn", *["ngram"] * (not options.no_rivals)]:
        family, *settings = model.split()
        shape = {key: yaml.safe_load(value) for key, value in (s.split("=") for s in settings)}
        (ngram if family == "ngram" else character_network)(model, family, shape, options)


def character_network(model, family, shape, options):
    table, others = models.family(family), {}
    for data in options.data:
        texts, encoder = sample(data, CHARACTERS), table.encoder
        if options.fitted:
            encoder = encoder.with_fitted_length(texts, table.lengths)
        config = ModelConfig(family, shape, encoder, LABELS, SourceColumns())
        torch.manual_seed(0)
        net = network.build(config).eval()
        net.initialise(paper=False)
        used = encoder(texts).lengths.mean()
        title = f"{model}, {data or 'made-up rows'}, {used:.0f} of {encoder.length} positions"

        if options.only != "training":
            if encoder.length not in others:
                others[encoder.length] = padded_ways(copy.deepcopy(net), encoder, options)
            scoring(title, config, net, texts, others[encoder.length], options)
        for recipe in ("default", "paper") * (options.only != "scoring"):
            rates = race(training(config, net, texts, recipe), options.rounds)
            show(f"{title}: training step, {recipe} recipe", rates)


def padded_ways(net, encoder, options):
    ways = {"plain PyTorch": (plain := rivals.Plain(net, encoder))}
    if not options.no_rivals:
        ways["torch.compile"] = rivals.compiled(net, plain)
        ways["ONNX Runtime"] = rivals.onnx_runtime(net, plain)
    return ways


def scoring(title, config, net, texts, others, options):
    ids, few = config.encoder(texts), texts[:PADDED_ROWS]
    ranges = record_ranges(config.family, net, config.encoder(few))
    stored = replace(network.store(config, net), int8=Calibration(ranges, 0, None))
    precisions = ["fp32", *["int8"] * HAS_ONEDNN]
    ours = {f"textray, {p}": Classifier(stored, "cpu", p).probabilities for p in precisions}

    expected = others["plain PyTorch"](few)
    # Rounding may swap k-max's picks in 1% of rows. So few rows need two standard errors more.
    allowed = 0.01 * len(few) + 2 * (0.01 * len(few)) ** 0.5
    for name, way in (others | ours).items():
        tolerance = 0.05 if "int8" in name else 1e-4
        differing = np.sum(np.abs(way(few) - expected).max(axis=1) > tolerance)
        if differing > allowed:
            raise SystemExit(f"{differing} of {len(few)} rows differ between {name} and plain.")

    sides = {name: Side(partial(way, few), len(few)) for name, way in others.items()}
    sides |= {name: Side(partial(way, texts), len(texts)) for name, way in ours.items()}
    rates = race(sides | {"machine": matrix_product()}, options.rounds)
    machine, needed = rates.pop("machine"), operations(config.family, net, ids) / len(ids)
    share = median(rates[first := next(iter(ours))] * needed / machine)
    notes = {first: f"{share:.0%} of a matrix product's {median(machine) / 1e9:,.0f} GFLOP/s"}
    if not options.no_rivals:
        from textray.cluster import ray_session

        with ray_session.connected():
            rate = rivals.ray_data(others["plain PyTorch"], few, options.threads)
        rates["Ray Data, plain"] = np.full(options.rounds, rate)
    show(f"{title}: scoring", rates, notes)


def matrix_product():
    """By the quickest library here. Its rows are operations."""
    side = 2048
    x = torch.randn(side, side)
    forms = [x, x.to_mkldnn()] if HAS_ONEDNN else [x]
    best = min(forms, key=lambda x: min(seconds(partial(F.linear, x, x)) for _ in range(3)))
    return Side(lambda: [F.linear(best, best) for _ in range(8)], 8 * 2 * side**3)


def operations(family, net, ids):
    """The multiplications and additions of the rows' own cells. A look-up counts for nothing."""

    class Counter(Kernels):
        total = 0

        def conv(self, x, layer, *how, **named):
            y = super().conv(x, layer, *how, **named)
            self.total += 2 * layer.weight.numel() * int(y.level.own.sum())
            return y

        def dense(self, layer, *runs, blank=()):
            self.total += 2 * layer.out_features * sum(run.numel() for run in runs)
            return super().dense(layer, *runs, blank=blank)

    engine = Engine(family, copy.deepcopy(net), torch.device("cpu"))
    engine.fast.kernels = counter = Counter()
    engine.probabilities(ids)
    return counter.total


def training(config, net, texts, recipe):
    schedule = Schedule.of(
        Recipe(recipe=recipe, batch_size=TRAINING_BATCH), 100_000, TrainingDefaults()
    )
    theirs, ours = (
        TrainStep(config.family, copy.deepcopy(net), schedule, np.ones(len(LABELS)))
        for _ in range(2)
    )
    labels = np.arange(TRAINING_BATCH) % len(LABELS)
    starts = range(0, STEPS * TRAINING_BATCH, TRAINING_BATCH)
    batches = [Examples(config.encoder(texts[i : i + TRAINING_BATCH]), labels) for i in starts]
    theirs.network.train()
    theirs.set_rate(schedule.rate(0))

    def plain():
        for batch in batches:
            ids = torch.from_numpy(batch.ids.padded(config.encoder.length))
            F.cross_entropy(theirs.network(ids), torch.from_numpy(labels)).backward()
            theirs.update()

    def packed():
        for batch in batches:
            ours.step(batch, 0)

    rows = STEPS * TRAINING_BATCH
    return {"plain PyTorch": Side(plain, rows), "textray": Side(packed, rows)}


def ngram(model, family, shape, options):
    """On one core, as fastText scores. The table is the largest that `train` makes unasked."""
    config = ModelConfig(
        family, {"buckets": 2**22} | shape, models.family(family).encoder, LABELS, SourceColumns()
    )
    net = network.build(config)
    for weight in net.parameters():
        weight.data.uniform_()
    classifier = Classifier(network.store(config, net), "cpu")

    for data in options.data:
        rows = sample(data, NGRAM_CHARACTERS)
        texts = pc.binary_join(rows, pa.scalar(" ", pa.large_string())).to_pylist()
        labels = np.arange(len(texts)) % len(LABELS)
        ways = {
            "fastText": rivals.fasttext(texts, labels),
            "scikit-learn": rivals.scikit_learn(texts, labels),
            "textray": lambda texts: classifier.label_columns([pa.array(texts)]),
        }
        sides = {name: Side(partial(way, texts), len(texts)) for name, way in ways.items()}
        with devices.threads(1):
            show(f"{model}, {data or 'made-up rows'}: scoring", race(sides, options.rounds))


if __name__ == "__main__":
    main()
