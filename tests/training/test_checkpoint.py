import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch

import group
from samples import TINY, config, examples, id_shard, reviews, seasoned, slim
from textray import TextrayError
from textray.inference import network
from textray.inference.config import WEIGHTS, StoredModel
from textray.jobs import Recipe
from textray.models import FAMILIES
from textray.models.base import TrainingDefaults
from textray.text.ragged import Examples
from textray.training import checkpoint, loop
from textray.training.checkpoint import CHECKPOINT_FILE, Progress
from textray.training.loop import TrainSpec
from textray.training.schedule import Schedule

EPOCH = 4  # steps


@pytest.fixture
def spec(tmp_path):
    def spec(name, family="vdcnn", recipe="default", validation=(1, 1)):
        model, rows = slim(family), reviews(101)
        train = [
            id_shard(tmp_path / f"{family}{i}", rows[i:j], model) for i, j in [(0, 2), (2, 101)]
        ]
        held = [
            id_shard(tmp_path / f"{family}-{i}-{size}", reviews(size, seed=i + 1), model)
            for i, size in enumerate(validation)
        ]
        schedule = Schedule.of(
            Recipe(recipe, epochs=2, epoch_steps=EPOCH, batch_size=26), 101, TrainingDefaults()
        )
        return TrainSpec(model, schedule, np.ones(3), train, held, tmp_path / name)

    return spec


def ending(spec):
    tensors = safetensors.torch.save(checkpoint.load(spec.checkpoint))
    return Progress.read(spec.checkpoint), tensors, (spec.checkpoint / WEIGHTS).read_bytes()


@pytest.mark.parametrize(
    ("family", "recipe"),
    [*((f, "default") for f in FAMILIES), ("charcnn", "paper"), ("vdcnn", "paper")],
)
def test_a_run_that_crashes_after_every_step_is_the_unbroken_run(spec, family, recipe):
    unbroken, broken = (spec(name, family, recipe) for name in ("unbroken", "broken"))
    batches = group.fit_until(unbroken, None)
    for step in range(2 * EPOCH):
        assert group.fit_until(broken, step + 1)[step] == batches[step]
    assert ending(broken) == ending(unbroken)
    assert Progress.read(broken.checkpoint).finished


def test_a_pause_validates_and_changes_no_weight(spec):
    unbroken, paused = spec("unbroken"), spec("paused")
    group.fit_until(unbroken, None)
    for pause, step in ({"pause_after_seconds": 0}, 1), ({"pause_step": 6}, 6), ({}, 2 * EPOCH):
        group.fit_until(replace(paused, **pause), None)
        assert Progress.read(paused.checkpoint).last.step == step
    assert ending(paused)[1] == ending(unbroken)[1]


@pytest.mark.slow
def test_three_workers_resume_exactly_and_validate_as_one_does(spec, tmp_path, monkeypatch):
    """Two validation rows leave a worker with none, and 101 rows give uneven shares."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    pairs = [
        (spec(f"{f}-unbroken", f), spec(f"{f}-broken", f))
        for f in ("charcnn", "vdcnn", "ngram", "han")
    ]
    plan = [(unbroken, None) for unbroken, _ in pairs]
    plan += [(broken, step) for _, broken in pairs for step in (2, EPOCH, None)]
    uneven, moved = spec("uneven", validation=(100, 1)), spec("moved")
    late = replace(spec("late"), schedule=replace(moved.schedule, epochs=99), pause_after_seconds=0)
    group.run(3, tmp_path / "meeting", [*plan, (uneven, None), (moved, 3), (late, None)])
    assert Progress.read(late.checkpoint).last.step == loop.CLOCK_STEPS
    for unbroken, broken in pairs:
        assert ending(broken) == ending(unbroken)

    alone, best = group.fit_until(spec("alone"), None), Progress.read(uneven.checkpoint).best
    assert group.fit_until(moved, None).items() >= {(s, alone[s]) for s in range(3, 2 * EPOCH)}
    base = StoredModel.read(uneven.checkpoint)
    trainer = loop._new_trainer(replace(uneven, base=base), torch.device("cpu"), resuming=False)
    rows = Examples.concatenate([shard.load() for shard in uneven.validation])
    measured, _ = loop._validate(uneven, trainer, rows)
    assert (measured.rows, measured.confusion) == (101, best.metrics.confusion)
    assert measured.log_loss == pytest.approx(best.metrics.log_loss, abs=1e-5)


@pytest.mark.slow
def test_workers_that_cut_their_shares_differently_learn_as_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    model = config("charcnn", dropout=0, **TINY)
    schedule, batch = (
        Schedule.of(Recipe(recipe="paper"), 11, TrainingDefaults()),
        examples(reviews(11), model),
    )
    trainer_for = partial(group.own_trainer, seasoned(model).double(), schedule)
    arguments = tmp_path / "meeting", trainer_for, batch, tmp_path
    torch.multiprocessing.spawn(group.step_in_pieces, arguments, 2)

    alone = trainer_for()
    for step in range(2):
        alone.step(batch, step)
    for rank in "01":
        found = torch.load(tmp_path / rank)
        torch.testing.assert_close(found, alone.network.state_dict(), rtol=0, atol=1e-9)


def test_a_crash_between_the_state_and_the_best_model_loses_neither(spec):
    run = spec("run")
    group.fit_until(run, EPOCH)
    best = StoredModel.read(run.checkpoint).weights
    (run.checkpoint / WEIGHTS).unlink()
    assert checkpoint.best_model(run.checkpoint, run.config).weights == best
    group.fit_until(run, EPOCH + 1)
    assert StoredModel.read(run.checkpoint).weights == best


def test_a_newer_checkpoint_is_refused(tmp_path):
    (tmp_path / CHECKPOINT_FILE).write_bytes(
        safetensors.torch.save({}, {"progress": '{"format_version": 9}'})
    )
    with pytest.raises(TextrayError, match="format_version 9"):
        Progress.read(tmp_path)


def test_a_warm_start_keeps_each_known_class_wherever_it_now_stands():
    old, new = config(labels=("a", "c"), **TINY), config(labels=("b", "c", "a"), **TINY)
    trained, fresh = seasoned(old), seasoned(new, seed=1)
    network.inherit(fresh, new.labels, network.store(old, trained))
    ids = torch.randint(0, 60, (4, old.encoder.length))
    torch.testing.assert_close(fresh(ids)[:, [2, 1]], trained(ids))
