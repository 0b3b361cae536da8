"""A job takes the fastest way that is right on its card, and ends well whatever fails there."""

import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import card
import group
import textray
from card import MODELS, every_model, new_trainer, random_batches
from samples import TINY, config, id_shard, random_ids, reviews, saved_model, seasoned, write_csv
from textray import console
from textray.inference import devices, gpu
from textray.inference.classifier import Classifier
from textray.inference.engine import BATCH_IDS, Engine
from textray.jobs import Recipe
from textray.models.base import TrainingDefaults
from textray.training import checkpoint, startup
from textray.training.checkpoint import Progress
from textray.training.loop import TrainSpec, WayChosen, fit
from textray.training.schedule import Schedule
from textray.training.step import TrainStep

slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture
def each_way_is_faster(monkeypatch):
    """A CPU's timings say nothing of a card's, and a test must not hang on either."""
    seconds = iter(0.99**n for n in range(1000))
    for module in startup, gpu:
        monkeypatch.setattr(module, "least_seconds", lambda work, _: (work(), next(seconds))[1])
    monkeypatch.setattr(gpu, "COMPILE_SECONDS", 1e9)


@pytest.fixture
def task(tmp_path):
    model, rows = config(**TINY), reviews(320)
    train = [id_shard(tmp_path / "train", rows, model)]
    validation = [id_shard(tmp_path / "validation", reviews(101, seed=9), model)]
    schedule = Schedule.of(Recipe(epochs=6), len(rows), TrainingDefaults.at_width(**TINY))
    return TrainSpec(model, schedule, np.ones(3), train, validation, tmp_path / "model")


def trained(task, device):
    """What the check chose. The run must end with a good model."""
    events = []
    fit(task, device, events.append)
    progress = Progress.read(task.checkpoint)
    assert progress.finished and progress.best.metrics.accuracy > 0.9
    [checked] = [event for event in events if isinstance(event, WayChosen)]
    return checked.way, checked.note


def spoil(monkeypatch, change):
    """The captured way becomes `change(trainer, way)`."""
    build = startup.captured_way
    monkeypatch.setattr(
        startup, "captured_way", lambda trainer, *how: change(trainer, build(trainer, *how))
    )


def with_wrong_labels(_, way):
    def prepare(rows, parts):
        return way.prepare(replace(rows, labels=np.roll(rows.labels, 1)), parts)

    return replace(way, prepare=prepare)


def with_a_frozen_rate(trainer, way):
    def update():
        trainer.set_rate(1e-4)
        way.update()

    return replace(way, update=update)


def with_one_gradient_lost(trainer, way):
    def prepare(rows, parts):
        backward = way.prepare(rows, parts)
        return lambda: (backward(), trainer.network.stem.weight.grad.zero_())[0]

    return replace(way, prepare=prepare)


def failing_after_a_step(trainer, way):
    trainer.set_rate(1e9)
    way.update()
    raise NotImplementedError("no compiler was found")


def test_a_sound_graph_is_taken_without_a_word(task, device, each_way_is_faster):
    assert trained(task, device) == ("captured", None)


@pytest.mark.parametrize(
    "fault", [with_wrong_labels, slow(with_a_frozen_rate), slow(with_one_gradient_lost)]
)
def test_a_wrong_step_is_not_taken(task, device, each_way_is_faster, monkeypatch, fault):
    spoil(monkeypatch, fault)
    assert trained(task, device) == (
        "packed",
        "On this GPU the captured step disagrees with the plain network. Taking the packed step.",
    )


@pytest.mark.parametrize("fault", [with_wrong_labels, with_a_frozen_rate, with_one_gradient_lost])
def test_a_wrong_step_stands_out_from_the_noise_of_bf16(
    device, each_way_is_faster, monkeypatch, fault
):
    spoil(monkeypatch, fault)
    model = MODELS["vdcnn"]
    trainer = new_trainer(model, seasoned(model).to(device), 8, torch.bfloat16)
    chosen = startup.choose_way(trainer, random_batches(model, 4, 8), 9, 9)
    assert chosen.name == "packed" and "disagrees" in chosen.note


def test_a_failing_step_is_not_taken_and_its_error_is_logged(
    task, device, each_way_is_faster, monkeypatch, caplog
):
    spoil(monkeypatch, failing_after_a_step)
    way, note = trained(task, device)
    assert way == "packed" and "the captured step failed (NotImplementedError" in note
    assert "no compiler was found" in caplog.text and "Traceback" in caplog.text


def test_a_step_that_waits_for_the_card_is_not_captured(
    task, device, each_way_is_faster, monkeypatch
):
    loss = TrainStep.packed_loss
    monkeypatch.setattr(
        TrainStep, "packed_loss", lambda *inputs: loss(*inputs) * inputs[1].any().item()
    )
    way, note = trained(task, device)
    assert way == "packed" and "the captured step failed (RuntimeError" in note


def test_a_slow_step_is_not_taken(task, device, monkeypatch):
    """The clock is a fake, on which only the spoilt update takes long."""
    lost = []

    def dawdling(_, way):
        return replace(way, update=lambda: (way.update(), lost.append(3600)))

    monkeypatch.setattr(gpu.time, "perf_counter", lambda: time.monotonic() + sum(lost))
    spoil(monkeypatch, dawdling)
    way, note = trained(task, device)
    assert way in ("plain", "packed") and "the captured step is slower" in note


def test_if_packing_is_wrong_the_plain_network_trains(
    task, device, each_way_is_faster, monkeypatch
):
    loss = TrainStep.packed_loss
    monkeypatch.setattr(TrainStep, "packed_loss", lambda *inputs: -loss(*inputs))
    way, note = trained(task, device)
    assert way == "plain" and note.count("disagrees") == 2


@pytest.mark.parametrize(
    ("steps", "seconds", "way"),
    [(9, 1e9, "captured"), (999, 9, "captured"), (999, 1e9, "compiled")],
)
def test_only_a_long_job_compiles(steps, seconds, way, each_way_is_faster, monkeypatch):
    card.pretend(monkeypatch)
    monkeypatch.setattr(gpu, "COMPILE_SECONDS", 60)
    monkeypatch.setattr(gpu, "compiled", lambda function: function)
    model = MODELS["charcnn"]
    trainer, shares = new_trainer(model, seasoned(model), 8), random_batches(model, 4, 8)
    assert startup.choose_way(trainer, shares, steps, seconds).name == way


@pytest.mark.parametrize("half", [None, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    "model",
    [
        pytest.param(config("charcnn", **TINY), id="dropout"),
        pytest.param(MODELS["vdcnn"], id="vdcnn"),
        *(slow(model, id=name) for name, model in MODELS.items() if name != "vdcnn"),
    ],
)
def test_the_check_passes_right_ways_and_leaves_no_trace(model, half, device, each_way_is_faster):
    """It comes after a step, as it does on a resume."""
    trainer, shares = (
        new_trainer(model, seasoned(model).to(device), 8, half),
        random_batches(model, 4, 8),
    )
    trainer.step(shares[0], 0)
    before = trainer.snapshot()
    with devices.full_float32():
        chosen = startup.choose_way(trainer, shares, 9, 9)
    assert (chosen.name, chosen.note) == ("captured", None)
    torch.testing.assert_close(trainer.snapshot(), before, rtol=0, atol=0)
    assert not trainer.gradients.buffer.any()


def test_a_captured_run_resumes_as_if_unbroken(task, each_way_is_faster, monkeypatch, tmp_path):
    card.pretend(monkeypatch)
    task = replace(task, schedule=replace(task.schedule, epochs=1))
    broken = replace(task, checkpoint=tmp_path / "broken")
    group.fit_until(task, None)
    for last_step in 3, None:
        group.fit_until(broken, last_step)
    found, expected = (checkpoint.load(each.checkpoint) for each in (broken, task))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.slow
def test_all_workers_take_the_way_and_precision_that_all_can(task, tmp_path, monkeypatch):
    """The second has no bf16, and cannot capture."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    task = replace(task, schedule=replace(task.schedule, epochs=1))
    torch.multiprocessing.spawn(group.fit_on_unlike_cards, (tmp_path / "meeting", task), 2)
    first, second = (torch.load(tmp_path / f"model/{rank}") for rank in "01")
    assert first["way"] == second["way"] != "captured"
    assert first["half"] == second["half"] == "torch.float16"
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)


@pytest.fixture
def scorer(device, each_way_is_faster, monkeypatch):
    """An engine for which graphs are due at once, and rows that fill several of its strips."""
    monkeypatch.setitem(BATCH_IDS, device.type, 2**12)
    monkeypatch.setattr(gpu, "DUE", {"packed": 0, "captured": 0})

    def scorer(model, precision="fp32", dtype=torch.float64):
        [batch] = random_batches(model, 1, 150)
        net = seasoned(model).to(dtype)
        with torch.no_grad():
            expected = net(torch.from_numpy(batch.ids.padded(net.length))).softmax(-1).numpy()
        return Engine(model.family, net, device, precision), batch.ids, expected

    return scorer


@every_model
def test_captured_scoring_gives_the_plain_answers_in_calls_of_any_size(scorer, model):
    engine, ids, expected = scorer(model)
    for rows in len(ids), 1, 9, 50:
        found = engine.probabilities(ids.slice(0, rows))
        np.testing.assert_allclose(found, expected[:rows], rtol=0, atol=1e-9)
    assert (engine.speedup.selection.name, engine.speedup.note) == ("captured", None)


@card.both_families
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.slow
def test_scoring_compiles_whole(scorer, model, precision, device, monkeypatch):
    if device.type == "cpu":
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
        monkeypatch.setattr(gpu, "Recorder", card.Rerunner)
    gpu.DUE["compiled"] = 0
    engine, ids, expected = scorer(model, precision, torch.float32)
    assert np.median(np.abs(engine.probabilities(ids) - expected)) < 0.02
    assert (engine.speedup.selection.name, engine.speedup.note) == ("compiled", None)


def test_the_scoring_check_pads_no_more_positions_than_a_strip_has(scorer, device):
    engine, _, _ = scorer(MODELS["vdcnn"])
    padded = []
    engine.fast.plain.register_forward_pre_hook(lambda _, inputs: padded.append(inputs[0].numel()))
    engine.probabilities(random_ids([3] * 400, 69))
    assert 0 < max(padded) <= BATCH_IDS[device.type]


def test_a_wrong_scoring_graph_is_not_taken(scorer, monkeypatch):
    monkeypatch.setattr(gpu.Graph, "__call__", lambda graph, _: graph.replay())
    engine, ids, expected = scorer(MODELS["vdcnn"])
    np.testing.assert_allclose(engine.probabilities(ids), expected, rtol=0, atol=1e-9)
    assert "the captured network disagrees" in engine.speedup.note


def test_a_short_scoring_job_tries_nothing(device):
    model = MODELS["vdcnn"]
    engine = Engine(model.family, seasoned(model), device)
    engine.probabilities(random_ids([400] * 200, 69))
    assert engine.speedup.selection is None


def test_score_passes_on_what_a_worker_found_once(tmp_path, monkeypatch):
    pytest.importorskip("mlflow")
    monkeypatch.setattr(Classifier, "notes", ["On this GPU the captured network is slower."])
    files = [write_csv(tmp_path / f"{name}.csv", reviews(5)) for name in "ab"]
    with console.stderr.capture() as said:
        textray.score(saved_model(tmp_path / "model"), files, out=tmp_path / "scores")
    assert said.get().count("the captured network is slower") == 1
