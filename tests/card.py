"""A CPU that is treated as a GPU: its shapes are fixed, and it records and replays graphs."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from samples import config, random_ids
from textray.inference import engine, gpu
from textray.jobs import Recipe
from textray.models.base import TrainingDefaults
from textray.models.packed import frames, network
from textray.text.ragged import Examples
from textray.training.schedule import Schedule
from textray.training.step import TrainStep

MODELS = {
    "charcnn": config("charcnn", 420, width=0.0625, dropout=0),
    "vdcnn": config(length=400, width=0.0625),
    "vdcnn-kmax": config(length=72, width=0.25, pooling="kmax"),
    "vdcnn-29-conv": config(length=403, width=0.0625, depth=29, pooling="conv", shortcuts=True),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
both_families = pytest.mark.parametrize("model", [*MODELS.values()][:2], ids=[*MODELS][:2])


def pretend(monkeypatch):
    """Treat the CPU as a GPU for the rest of a test."""
    monkeypatch.setattr(network, "FLEXIBLE_DEVICES", set())
    monkeypatch.setattr(gpu, "Recorder", TapeRecorder)
    for module in frames, engine:
        monkeypatch.setattr(module, "HAS_ONEDNN", False)


@contextmanager
def waiting_forbidden(device):
    """Raise if the host waits for the device meanwhile."""
    if device.type == "cuda":
        with gpu._waiting_forbidden():
            yield
    else:
        with Tape() as tape:
            yield
        tape.check_no_wait()


class Tape(TorchDispatchMode):
    """The operators that run meanwhile, each with its arguments and its result."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, _, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        if operator.namespace == "aten":
            self.calls.append((operator, arguments, options or {}, result))
        return result

    @property
    def operators(self):
        """Those that do work. A view only describes memory that is already there."""
        return [operator for operator, *_ in self.calls if not operator.is_view]

    @property
    def outline(self):
        """All that a graph would freeze: the operators, their shapes and their scalars."""

        def frozen(leaf):
            return (leaf.shape, leaf.dtype) if isinstance(leaf, torch.Tensor) else leaf

        return [list(map(frozen, tree_leaves(call))) for call in self.calls]

    def check_no_wait(self):
        waits = {torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default}
        if waits & set(self.operators):
            raise RuntimeError("The host waited for the card.")

    def replay(self):
        """As a graph does: on the same memory, with the same numbers, and with no Python."""
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operator, arguments, options, result in self.calls:
                again = operator(*arguments, **options)
                for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


class TapeRecorder:
    """The stand-in for `gpu.Recorder`."""

    def __init__(self, device):
        pass

    def record(self, work):
        work()
        with Tape() as tape:
            result = work()
        tape.check_no_wait()

        def replay():
            tape.replay()
            return result

        return replay


class Rerunner(TapeRecorder):
    """For compiled functions, whose kernels a tape does not see."""

    def record(self, work):
        work()
        return work


def new_trainer(model, net, rows, half=None, sample=None, **recipe):
    """Return a `TrainStep` for batches of so many rows, with uneven class weights."""
    schedule = Schedule.of(Recipe(batch_size=rows, **recipe), rows, TrainingDefaults())
    return TrainStep(model.family, net, schedule, np.array([1.0, 2, 3]), half, sample)


def random_batch(lengths, seed=0):
    labels = np.random.default_rng(seed).integers(3, size=len(lengths))
    return Examples(random_ids(lengths, 69, seed), labels)


def random_batches(model, count, rows):
    """Most rows are short, and a few fill the length."""
    length = model.encoder.length
    lengths = np.random.default_rng(0).exponential(length / 4, (count, rows)).astype(int)
    return [random_batch(each.clip(0, length), seed) for seed, each in enumerate(lengths)]
