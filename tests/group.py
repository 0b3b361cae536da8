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
    """Train, crash after `last_step`, and return the labels and ids of each batch drawn."""
    learn, share, seen = TrainStep.learn, Batches.share, {}

    def crashing(trainer, pieces, number, *lr):
        if number == last_step:
            raise Crash
        return learn(trainer, pieces, number, *lr)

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
    """Train on so many processes. `plan` lists tasks, each with the step to crash at, or None."""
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


def own_trainer(network, schedule):
    """Return a trainer on a copy of the network, which torch hands over in shared memory."""
    return TrainStep("charcnn", copy.deepcopy(network), schedule, np.array([1.0, 2, 3]))


def step_in_pieces(rank, meeting, trainer_for, batch, out):
    """Of two workers, the second has room for two rows at a time.

    A last step in bf16 must send all gradients at once, in bf16.
    """
    dist.init_process_group("gloo", f"file://{meeting}", world_size=2, rank=rank)
    trainer = trainer_for()
    trainer.at_once = [len(batch), 2][rank]
    for step in range(2):
        trainer.step(batch, step)
    torch.save(trainer.network.state_dict(), out / str(rank))

    trainer.half = torch.bfloat16
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
        trainer.step(batch, 2)
    assert [call.args[0].dtype for call in all_reduce.call_args_list] == [torch.bfloat16]
    dist.destroy_process_group()


def fit_on_unlike_cards(rank, meeting, task):
    """Each worker saves the way and the precision that it took, and its last step's weights."""
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{meeting}", world_size=2, rank=rank)
    patch = pytest.MonkeyPatch()
    card.pretend(patch)
    mixed_precision = devices.mixed_precision
    choose_way = startup.choose_way
    learn = TrainStep.learn
    patch.setattr(devices, "has_bf16", lambda _: rank == 0)
    patch.setattr(devices, "mixed_precision", lambda _: mixed_precision(torch.device("cuda")))
    seconds = iter(0.5**n for n in range(9))
    found = {}
    patch.setattr(startup, "least_seconds", lambda *_: next(seconds))
    if rank == 1:
        patch.setattr(startup, "captured_way", None)

    def watched_choice(trainer, *job):
        chosen = choose_way(trainer, *job)
        found.update(way=chosen.name, half=str(trainer.half))
        return chosen

    def watched_step(trainer, *step):
        loss = learn(trainer, *step)
        found["weights"] = [weight.detach().clone() for weight in trainer.network.parameters()]
        return loss

    patch.setattr(startup, "choose_way", watched_choice)
    patch.setattr(TrainStep, "learn", watched_step)
    fit(task, torch.device("cpu"), lambda _: None)
    dist.barrier()
    torch.save(found, task.checkpoint / str(rank))
    dist.destroy_process_group()
