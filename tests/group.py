"""Training on a group of plain processes, which needs no CPU for each as Ray does."""

import contextlib
import copy
import faulthandler
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist

import card
from textray.inference import devices
from textray.training import startup
from textray.training.batches import Batches
from textray.training.checkpoint import Progress
from textray.training.loop import fit
from textray.training.step import TrainStep


class Crash(Exception):
    pass


def fit_until(task, last_step):
    """The labels and ids of each batch that was drawn. It crashes after `last_step`."""
    learn, share, seen = TrainStep.learn, Batches.share, {}

    def crashing(learner, pieces, number, *lr):
        if number == last_step:
            raise Crash
        return learn(learner, pieces, number, *lr)

    def watched(batches, number, **whose):
        drawn = share(batches, number, **whose)
        seen[number] = drawn.rows.labels.tobytes(), drawn.rows.ids.values.tobytes()
        return drawn

    with (
        mock.patch.object(TrainStep, "learn", crashing),
        mock.patch.object(Batches, "share", watched),
        contextlib.suppress(Crash),
    ):
        fit(replace(task, checkpoint_seconds=0), torch.device("cpu"), lambda _: None)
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
    return TrainStep("charcnn", copy.deepcopy(network), schedule, np.array([1.0, 2, 3]))


def step_in_pieces(rank, meeting, learner_for, batch, out):
    """Of two workers, the second has room for two rows at a time.

    A last step in bf16 must send all gradients at once, in bf16.
    """
    dist.init_process_group("gloo", f"file://{meeting}", world_size=2, rank=rank)
    learner = learner_for()
    learner.at_once = [len(batch), 2][rank]
    for step in range(2):
        learner.step(batch, step)
    torch.save(learner.network.state_dict(), out / str(rank))

    learner.half = torch.bfloat16
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
        learner.step(batch, 2)
    assert [call.args[0].dtype for call in all_reduce.call_args_list] == [torch.bfloat16]
    dist.destroy_process_group()


def fit_on_unlike_cards(rank, meeting, task):
    """Each worker saves the way and the precision that it took, and its last step's weights."""
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{meeting}", world_size=2, rank=rank)
    card.pretend(patch := pytest.MonkeyPatch())
    mixed_precision, choose_way, learn = (
        devices.mixed_precision,
        startup.choose_way,
        TrainStep.learn,
    )
    patch.setattr(devices, "has_bf16", lambda _: rank == 0)
    patch.setattr(devices, "mixed_precision", lambda _: mixed_precision(torch.device("cuda")))
    seconds, found = iter(0.5**n for n in range(9)), {}
    patch.setattr(startup, "least_seconds", lambda *_: next(seconds))
    if rank == 1:
        patch.setattr(startup, "captured_way", None)

    def watched_choice(learner, *job):
        chosen = choose_way(learner, *job)
        found.update(way=chosen.name, half=str(learner.half))
        return chosen

    def watched_step(learner, *step):
        loss = learn(learner, *step)
        found["weights"] = [weight.detach().clone() for weight in learner.network.parameters()]
        return loss

    patch.setattr(startup, "choose_way", watched_choice)
    patch.setattr(TrainStep, "learn", watched_step)
    fit(task, torch.device("cpu"), lambda _: None)
    dist.barrier()
    torch.save(found, task.checkpoint / str(rank))
    dist.destroy_process_group()
