"""Training on a group of plain processes, which needs no CPU for each as Ray does."""

import contextlib
from dataclasses import replace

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

    def watched(learner, batch, number):
        if number == last_step:
            raise Crash
        seen[number] = batch.labels.tobytes(), batch.ids.values.tobytes()
        return step(learner, batch, number)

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
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{meeting}", world_size=workers, rank=rank)
    for task, last_step in plan:
        fit_until(task, last_step)
        dist.barrier()
        assert last_step in (None, Progress.read(task.checkpoint).step)
        dist.barrier()
