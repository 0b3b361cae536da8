"""Training on a group of plain processes, which needs no CPU for each as Ray does."""

import contextlib
import copy
import faulthandler
from dataclasses import replace

import numpy as np
import torch
import torch.distributed as dist

from textray.training.checkpoint import Progress
from textray.training.learner import Learner
from textray.training.loop import fit


class Crash(Exception):
    pass


def fit_until(task, last_step):
    """The labels and ids of each batch that was learned from. It crashes after `last_step`."""
    step, seen = Learner.step, {}

    def watched(learner, batch, number, *lr):
        if number == last_step:
            raise Crash
        seen[number] = batch.labels.tobytes(), batch.ids.values.tobytes()
        return step(learner, batch, number, *lr)

    Learner.step = watched
    try:
        with contextlib.suppress(Crash):
            fit(replace(task, checkpoint_seconds=0), torch.device("cpu"), lambda _: None)
    finally:
        Learner.step = step
    return seen


def run(workers, meeting, plan):
    """`plan` lists tasks, each with the step at which to crash or None."""
    torch.multiprocessing.spawn(_member, (workers, meeting, plan), workers)


def _member(rank, workers, meeting, plan):
    faulthandler.enable()
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{meeting}", world_size=workers, rank=rank)
    for task, last_step in plan:
        fit_until(task, last_step)
        dist.barrier()
        assert last_step in (None, Progress.read(task.checkpoint).step)
        dist.barrier()
    dist.destroy_process_group()  # or gloo's threads run on while Python shuts down


def own_learner(network, schedule):
    """torch hands a network to other processes in shared memory."""
    return Learner("charcnn", copy.deepcopy(network), schedule, np.array([1.0, 2, 3]))


def step_in_pieces(rank, meeting, learner_for, batch, out):
    """Of two workers, the second has room for two rows at a time."""
    dist.init_process_group("gloo", f"file://{meeting}", world_size=2, rank=rank)
    learner = learner_for()
    learner.at_once = [len(batch), 2][rank]
    for step in range(2):
        learner.step(batch, step)
    torch.save(learner.network.state_dict(), out / str(rank))
    dist.destroy_process_group()
