"""The character networks on one GPU, against plain PyTorch and the padded network at its best.

    python benchmarks/gpu_speed.py
    python benchmarks/gpu_speed.py --profile

All sides have the same weights, rows and optimisers, in mixed precision, at the papers' lengths.
Training is a whole step, and scoring is ids in and probabilities out. textray's time includes
packing, while its rivals get their rows already padded. Each case compiles in a process of its own,
and then they take turns on the card. Without a GPU it rehearses, and its figures mean nothing.
"""

import argparse
import copy
import multiprocessing
import traceback
from contextlib import suppress
from functools import partial
from threading import BrokenBarrierError
from types import SimpleNamespace

import numpy as np
import torch

from racing import Side, race, show
from textray import models
from textray.corpus.columns import SourceColumns
from textray.inference import devices, gpu, network
from textray.inference.config import ModelConfig
from textray.inference.engine import Engine
from textray.inference.gpu import Graph
from textray.jobs import Recipe
from textray.models.base import TrainingDefaults
from textray.models.packed import network as packed_network
from textray.models.packed.network import pinned
from textray.text.ragged import Examples, Ragged, offsets_of
from textray.training import startup
from textray.training.batches import Share, ahead
from textray.training.loop import STEPS_AHEAD
from textray.training.schedule import Schedule
from textray.training.step import TrainStep

DEVICE = devices.choose("auto")
ON_GPU = DEVICE.type == "cuda"
FAMILIES, CLASSES = ("charcnn", "vdcnn"), 4
MEDIAN_LENGTH, SPREAD = 385, 0.7  # so that a row fills about 450 positions
BATCHES, STEPS = ((128, 1024), 32) if ON_GPU else ((8,), 2)
SCORED_ROWS, PADDED_ROWS, PADDED_BATCH = (2**16, 2**13, 1024) if ON_GPU else (128, 16, 8)
ROUNDS, TOLERANCE = 3, 0.05


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--profile", action="store_true", help="the kernels of one compiled step")
    options = parser.parse_args()
    name = torch.cuda.get_device_name() if ON_GPU else "No GPU, so this is a rehearsal"
    print(f"{name}, torch {torch.__version__}", flush=True)
    if options.profile:
        return profile()

    cases = [partial(Training, family, rows) for rows in BATCHES for family in FAMILIES]
    cases += [partial(Scoring, family) for family in FAMILIES]
    context = multiprocessing.get_context("spawn")
    quiet, turn = context.Barrier(len(cases)), context.Lock()
    processes = [context.Process(target=measure, args=(case, quiet, turn)) for case in cases]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    raise SystemExit(any(process.exitcode for process in processes))


def measure(new_case, quiet, turn):
    """Time the sides before compiling and again after, so that a time limit leaves some figures."""
    set_up()
    try:
        failed = time_sides(new_case(), quiet, turn)
    except BaseException:
        quiet.abort()  # the other cases go on, though no longer on a quiet card
        raise
    raise SystemExit(failed)


def time_sides(case, quiet, turn):
    def wait_for_the_others():
        with suppress(BrokenBarrierError):
            quiet.wait()

    sides, failed = {}, False
    for builders in case.uncompiled(), case.compiled():
        for name, build in builders.items():
            try:
                sides[name] = build()
            except Exception:
                traceback.print_exc()
                failed = True
        wait_for_the_others()
        with turn:
            show(case.title, race(sides, ROUNDS))
        wait_for_the_others()
    case.check()
    return failed


def set_up():
    devices.dedicate_process(4 if ON_GPU else 1)
    if not ON_GPU:
        packed_network.FLEXIBLE_DEVICES.clear()
        gpu.Recorder = lambda _: SimpleNamespace(record=lambda work: work)
        gpu.compiled = lambda function: function


class Case:
    def __init__(self, family, rows):
        self.family, encoder = family, models.family(family).encoder
        shape = {} if ON_GPU else {"width": 0.0625}
        torch.manual_seed(0)
        self.net = network.build(ModelConfig(family, shape, encoder, list("abcd"), SourceColumns()))
        self.net.initialise(paper=False)
        self.half = devices.mixed_precision(DEVICE) or torch.bfloat16

        rng = np.random.default_rng(0)
        lengths = rng.lognormal(np.log(MEDIAN_LENGTH), SPREAD, rows).clip(1, encoder.length)
        offsets = offsets_of(lengths.astype(int))
        self.ids = Ragged(rng.integers(1, encoder.size, offsets[-1], np.uint8), offsets)
        self.title = f"{family}, {lengths.mean():.0f} of {encoder.length} positions"

    def uncompiled(self):
        return {
            "plain PyTorch": partial(self.rival, at_its_best=False),
            "textray, packed": self.ours,
            "textray, captured": partial(self.ours, capturing=True),
        }

    def compiled(self):
        return {
            "plain, compiled, captured": partial(self.rival, at_its_best=True),
            "textray, compiled": partial(self.ours, capturing=True, compiling=True),
        }

    def padded(self, ids):
        return torch.from_numpy(ids.padded(self.net.length).astype(np.uint8))


class Training(Case):
    def __init__(self, family, rows):
        super().__init__(family, STEPS * rows)
        self.rows, self.title = rows, f"{self.title}: training step on {rows:,} rows"
        self.ways = []
        labels = np.arange(rows) % CLASSES
        starts = range(0, STEPS * rows, rows)
        self.batches = [Examples(self.ids.slice(i, i + rows), labels) for i in starts]

    def trainer(self):
        schedule = Schedule.of(Recipe(batch_size=self.rows), 100_000, TrainingDefaults())
        net = copy.deepcopy(self.net).to(DEVICE)
        return TrainStep(self.family, net, schedule, np.ones(CLASSES), self.half)

    def ours(self, capturing=False, compiling=False):
        trainer = self.trainer()
        if capturing:
            sizes = startup.sizes_for(trainer, self.batches)
            smallest = min(self.batches, key=lambda batch: len(batch.ids.values))
            trainer.way = startup.captured_way(trainer, sizes, smallest, compiling)
        self.ways.append((trainer, trainer.way))

        def steps(count=STEPS):
            shares = map(Share.of, self.batches[:count])
            for pieces in ahead(trainer.prepare, shares, STEPS_AHEAD):
                trainer.learn(pieces, 0)

        return Side(steps, STEPS * self.rows)

    def rival(self, at_its_best):
        trainer = self.trainer()
        batches = [
            pinned([self.padded(batch.ids), torch.from_numpy(batch.labels)], DEVICE)
            for batch in self.batches
        ]

        def loss(ids, labels):
            with devices.autocast(DEVICE, self.half):
                return trainer.network.losses(trainer.network(ids.long()), labels, 0.1).mean()

        def backward(inputs):
            trainer.network.zero_grad()  # as is usual, so that no gradient is added to zeros
            trainer.backward(loss, *packed_network.send(inputs, DEVICE))

        update = trainer.update
        if at_its_best:
            recorder = gpu.Recorder(DEVICE)
            function = partial(trainer.backward, gpu.compiled(loss))
            backward = Graph(function, batches[0], DEVICE, recorder)
            update = startup.captured_update(trainer, recorder)
        trainer.set_rate(trainer.schedule.rate(0))

        def steps():
            for inputs in batches:
                backward(inputs)
                update()

        return Side(steps, STEPS * self.rows)

    def check(self):
        """Each way must pass the start-up check's comparison with the plain network."""
        for trainer, way in self.ways:
            trainer.network.load_state_dict(
                self.net.state_dict()
            )  # before it learned them by heart
            with trainer.packed.without_dropout():
                check = startup.Check(
                    trainer, self.batches, startup.sizes_for(trainer, self.batches)
                )
                if not check.agrees(way):
                    raise SystemExit(f"{self.title}: a way disagrees with the plain network.")


class Scoring(Case):
    def __init__(self, family):
        super().__init__(family, SCORED_ROWS)
        self.title, self.net = f"{self.title}: scoring", self.net.to(DEVICE).eval()
        self.answers = []

    def ours(self, capturing=False, compiling=False):
        engine = Engine(self.family, self.net, DEVICE, "bf16")
        engine.speedup.due.clear()
        if capturing:
            engine.speedup.fit_rows_to(self.ids)
            with torch.inference_mode():
                engine.speedup.forward = engine.speedup.captured(self.ids, compiling)
        return self.side(partial(engine.probabilities, self.ids), SCORED_ROWS)

    @torch.inference_mode()
    def rival(self, at_its_best):
        batches = pinned(self.padded(self.ids.slice(0, PADDED_ROWS)).split(PADDED_BATCH), DEVICE)

        def logits(ids):
            with devices.autocast(DEVICE, self.half):
                return self.net(ids.long())

        def forward(inputs):
            return logits(*packed_network.send(inputs, DEVICE))

        if at_its_best:
            forward = Graph(gpu.compiled(logits), batches[:1], DEVICE, gpu.Recorder(DEVICE))

        @torch.inference_mode()
        def probabilities():
            return torch.cat([forward([ids]) for ids in batches]).float().softmax(-1).cpu().numpy()

        return self.side(probabilities, PADDED_ROWS)

    def side(self, probabilities, rows):
        self.answers.append(probabilities()[:PADDED_ROWS])
        return Side(probabilities, rows)

    def check(self):
        plain, *others = self.answers
        errors = [np.quantile(np.abs(each - plain).max(axis=1), 0.99) for each in others]
        if not np.max(errors) <= TOLERANCE:
            raise SystemExit(f"{self.title}: the sides disagree.")


def profile():
    set_up()
    for family in reversed(FAMILIES):
        case = Training(family, BATCHES[-1])
        steps = case.ours(capturing=True, compiling=True).work
        steps(2)
        with torch.profiler.profile() as profiler:
            steps(1)
            if ON_GPU:
                torch.cuda.synchronize()
        order = "self_device_time_total" if ON_GPU else "self_cpu_time_total"
        table = profiler.key_averages().table(order, row_limit=50, max_name_column_width=90)
        print(case.title, table, sep="\n", flush=True)


if __name__ == "__main__":
    main()
