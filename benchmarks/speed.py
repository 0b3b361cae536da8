"""The fast path against the plain PyTorch forward: same weights, threads and rows.

    python benchmarks/speed.py AG_NEWS/test.csv.gz

Scoring is text in and probabilities out, at the papers' lengths, and the plain side runs at the
best of several batch sizes. Training is a whole step at the papers' batch of 128, with each
recipe's optimiser. The two sides take turns, and the median of the rounds' ratios is printed.
It needs PyTorch but neither Ray nor MLflow, and uses a GPU if there is one.
"""

import argparse
import copy
import time
from functools import partial
from statistics import median

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F

from textray import models
from textray.corpus import chunks, sources
from textray.corpus.examples import Examples
from textray.corpus.origin import Origin
from textray.inference import devices, network
from textray.inference.classifier import Classifier
from textray.inference.config import ModelConfig
from textray.models.base import Pace
from textray.settings import Reading, Recipe
from textray.training.learner import Learner
from textray.training.schedule import Schedule

PLAIN_BATCHES = {"cpu": (2, 4, 8, 16, 32, 64, 128), "cuda": (128, 512, 2048)}
TRAINING_BATCH = 128
LABELS = list("abcd")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--rows", type=int, default=1024, help="a random sample of this many")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--only", choices=["scoring", "training"])
    arguments = parser.parse_args()

    devices.dedicate_process(arguments.threads)  # both sides get the tuned allocator
    device = devices.choose("auto")
    [source] = sources.plan([arguments.data], Reading(), labelled=False)
    texts = pa.concat_arrays([chunk.usable["fields"] for chunk in chunks.read(source)])
    texts = texts.take(np.random.default_rng(0).permutation(len(texts))[: arguments.rows])

    name = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
    print(f"{name}, {arguments.threads} threads, torch {torch.__version__}, {len(texts)} rows")
    print(f"{'':38}{'plain rows/s':>14}{'textray':>10}{'ratio':>8}")
    for family, title in [("charcnn", "char-CNN small"), ("vdcnn", "VDCNN-9")]:
        config = ModelConfig(family, {}, models.family(family).encoder, LABELS, Origin())
        torch.manual_seed(0)
        net = network.build(config).to(device)
        net.initialise(paper=False)
        if arguments.only != "training":
            race(f"{title}, scoring", *scoring(config, net, texts, device), arguments.rounds)
        if arguments.only != "scoring":
            for recipe in ("paper", "default"):
                sides = training(config, net, texts, device, recipe)
                race(f"{title}, training, {recipe}", *sides, arguments.rounds)


def scoring(config, net, texts, device):
    net.eval()

    @torch.inference_mode()
    def plain(batch_size, rows=texts):
        ids = torch.from_numpy(config.encoder(rows).padded(config.encoder.length)).to(device)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            logits = torch.cat([net(batch) for batch in ids.split(batch_size)])
        return logits.softmax(-1).cpu().numpy()

    sizes = PLAIN_BATCHES[device.type]
    trial = texts[: max(sizes)]
    best = min(sizes, key=lambda n: min(seconds(partial(plain, n, trial)) for _ in range(3)))
    fast = partial(Classifier(network.store(config, net)).probabilities, texts)
    agreeing = np.abs(fast()[: len(trial)] - plain(best, trial)).max(axis=1) <= 1e-4
    if agreeing.mean() < 0.99:
        raise SystemExit(f"Only {agreeing.mean():.1%} of the rows agree with the plain forward.")
    return partial(plain, best), fast, len(texts)


def training(config, net, texts, device, recipe):
    schedule = Schedule.of(Recipe(recipe=recipe, batch_size=TRAINING_BATCH), 100_000, Pace())
    half = devices.mixed_precision(device)
    theirs, ours = (
        Learner(config.family, copy.deepcopy(net), schedule, np.ones(len(LABELS)), half)
        for _ in range(2)
    )
    labels = np.arange(TRAINING_BATCH) % len(LABELS)
    starts = range(0, 2 * TRAINING_BATCH, TRAINING_BATCH)
    batches = [Examples(config.encoder(texts[i : i + TRAINING_BATCH]), labels) for i in starts]

    def plain():
        for batch in batches:
            ids = torch.from_numpy(batch.ids.padded(config.encoder.length)).to(device)
            with torch.autocast(device.type, half, enabled=half is not None):
                loss = F.cross_entropy(theirs.network(ids), torch.from_numpy(labels).to(device))
            theirs.scaler.scale(loss).backward()
            theirs.update(0)

    def fast():
        for batch in batches:
            ours.step(batch, 0)

    plain(), fast()  # warm up
    return plain, fast, len(batches) * TRAINING_BATCH


def race(title, plain, fast, rows, rounds):
    times = [(seconds(plain), seconds(fast)) for _ in range(rounds)]
    rates = [rows / median(side) for side in zip(*times, strict=True)]
    ratio = median(slow / quick for slow, quick in times)
    print(f"{title:38}{rates[0]:14,.0f}{rates[1]:10,.0f}{ratio:7.1f}x", flush=True)


def seconds(work):
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
