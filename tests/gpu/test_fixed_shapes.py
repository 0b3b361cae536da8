"""A strip of fixed size gives the plain network's results, and a step on it can be captured."""

import copy
import math
import sys
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch

import card
from card import MODELS, Tape, both_families, every_model, new_trainer, random_batch, random_batches
from samples import TINY, config, examples, random_ids, reviews, seasoned
from textray import models
from textray.inference import devices, gpu, network
from textray.inference.engine import Engine
from textray.jobs import Recipe
from textray.models.base import TrainingDefaults
from textray.models.packed import network as packed_network
from textray.models.packed.frames import Frames, Kernels
from textray.models.packed.strip import Size, Strip, rounded_up
from textray.training import startup
from textray.training.schedule import Schedule
from textray.training.step import TrainStep


def packed(model, net):
    return models.family(model.family).fast(net, Kernels())


def gradients(net):
    return torch.cat([weight.grad.flatten() for weight in net.parameters()])


def assert_packing_changes_nothing(model, device, lengths):
    ids, net = random_ids(lengths, 69), seasoned(model).double().to(device)
    padded, twin = torch.from_numpy(ids.padded(net.length)).to(device), copy.deepcopy(net)

    expected = net(padded).softmax(-1).detach().cpu().numpy()
    found = Engine(model.family, twin, device).probabilities(ids)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)

    for logits in net.train()(padded), packed(model, twin).train()(ids):
        logits.logsumexp(-1).mean().backward()
    torch.testing.assert_close(twin.state_dict(), net.state_dict(), rtol=1e-9, atol=1e-9)
    assert (gradients(twin) - gradients(net)).abs().max() <= 1e-9 * gradients(net).abs().max()


@every_model
@pytest.mark.parametrize("case", range(4))
def test_filler_changes_no_logit_gradient_or_statistic(model, device, case):
    length = model.encoder.length
    nine = np.random.default_rng(0).integers(0, length, 9)  # which get a tenth row
    lengths = [[0, 1, 40], [length] * 3, [length - 1, 0, 2], nine][case]
    assert_packing_changes_nothing(model, device, lengths)


@both_families
def test_an_alphabet_too_large_for_one_hot_rows_is_looked_up(model, device, monkeypatch):
    monkeypatch.setattr(packed_network, "ONE_HOT_SYMBOLS", 8)
    assert_packing_changes_nothing(model, device, [0, 90, 400])


@both_families
def test_float32_has_the_plain_gradients_too(model, device):
    """cuDNN runs float64 in another layout than the one that training uses."""
    ids, net = random_ids([0, 90, 400, 250], 69), seasoned(model).to(device).train()
    twin = copy.deepcopy(net)
    with devices.full_float32():
        for logits in packed(model, net).plain_logits(ids), packed(model, twin)(ids):
            logits.logsumexp(-1).mean().backward()
    assert (gradients(twin) - gradients(net)).norm() <= 0.02 * gradients(net).norm()


def test_sizes_are_few_and_waste_under_a_quarter():
    counts = range(1, 2**16)
    sizes = np.array([rounded_up(count, 4) for count in counts])
    assert (sizes >= counts).all() and (sizes < 1.25 * np.array(counts)).all()
    assert len(set(sizes[2**15 :])) == 4


@every_model
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_devices_part_of_a_step_asks_for_no_value(model, recipe, monkeypatch):
    """A tensor on the meta device has none to give. That device lacks what is patched here."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    for module in sys.modules["torch.optim.adam"], sys.modules["torch.optim.sgd"]:
        monkeypatch.setattr(module, "_device_dtype_check_for_fused", lambda _: None)
    rates = []
    for kernel in "_fused_adamw_", "_fused_sgd_":
        monkeypatch.setattr(torch, kernel, lambda *_, lr, **__: rates.append(lr))

    trainer = new_trainer(model, seasoned(model).to("meta"), 3, recipe=recipe)
    assert trainer.step(random_batch([5, 60, 0]), 0).is_meta
    assert rates and all(rate.is_meta for rate in rates)


def taped_step(trainer, batch, rate):
    """The forward and backward pass, and the update."""
    inputs = trainer.pack(batch, np.full(len(batch), 1 / len(batch)), Size(rows=8, cells=400))
    trainer.set_rate(rate)
    with Tape() as backward:
        trainer.backward(trainer.packed_loss, *inputs)
    with Tape() as update:
        trainer.update()
    return backward, update


@every_model
@pytest.mark.parametrize("half", [None, torch.float16])
def test_two_batches_and_rates_of_one_size_run_the_same_operators(model, half, monkeypatch):
    card.pretend(monkeypatch)
    trainer = new_trainer(model, seasoned(model), 8, half)
    taped_step(trainer, random_batch([9]), 0.3)  # in which the optimisers make their state
    first = taped_step(trainer, random_batch([5, 60, 0]), 0.1)
    second = taped_step(trainer, random_batch([model.encoder.length, 1, 2, 33, 7], seed=1), 0.002)
    assert [tape.outline for tape in first] == [tape.outline for tape in second]


@pytest.mark.slow
def test_vdcnn_9_takes_few_operators(monkeypatch):
    card.pretend(monkeypatch)
    model = config(length=1024)
    trainer = new_trainer(model, network.build(model), 8)
    for _ in range(2):
        backward, update = taped_step(trainer, random_batch([450, 30]), 0.1)
    assert len(backward.operators) <= 650
    assert len(update.operators) <= 80


@both_families
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_host_never_waits_in_a_step(model, half, recipe, device):
    """A card raises at any wait. The stand-in sees only the operators that ask for a value."""
    trainer = new_trainer(model, seasoned(model).to(device), 8, half, recipe=recipe)
    batch = examples(reviews(8), model)
    trainer.step(batch, 0)
    with card.waiting_forbidden(device):
        loss = trainer.step(batch, 1)
    assert loss.isfinite()


def test_a_wait_for_the_card_is_noticed(device):
    with pytest.raises(RuntimeError), card.waiting_forbidden(device):
        torch.ones(1, device=device).item()


def assert_capturing_changes_nothing(model, device, recipe, compiling):
    """The batches fill the first graph, the second, and neither, and each has its own rate."""
    net, length = seasoned(model).double().to(device), model.encoder.length
    eager, trainer = (new_trainer(model, copy.deepcopy(net), 8, recipe=recipe) for _ in range(2))
    batches = [*random_batches(model, 2, 8), random_batch([length] * 5), random_batch([length] * 8)]
    cells = [trainer.packed.layout.needed(batch.ids).cells for batch in batches]
    sizes = [Size(8, max(cells[:2])), Size(8, max(cells[:3]) + 1)]
    with trainer.unchanged():
        trainer.way = startup.captured_way(trainer, sizes, random_batch([1, 2]), compiling)
    for step, batch in enumerate(batches):
        losses = [each.step(batch, step, lr=1e-4 * (step + 1)) for each in (trainer, eager)]
        torch.testing.assert_close(*losses)
    torch.testing.assert_close(trainer.state(), eager.state(), rtol=1e-6, atol=1e-7)


@every_model
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_captured_steps_are_the_eager_ones(model, device, recipe):
    assert_capturing_changes_nothing(model, device, recipe, compiling=False)


@both_families
@pytest.mark.slow
def test_a_step_compiles_whole_and_learns_the_same(model, device, monkeypatch):
    if device.type == "cpu":  # where Inductor would take minutes
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
        monkeypatch.setattr(gpu, "Recorder", card.Rerunner)
    assert_capturing_changes_nothing(model, device, "default", compiling=True)


def test_a_captured_step_drops_out_by_the_step_and_not_by_the_replay(device):
    model = config("charcnn", **TINY)
    trainer, batch = new_trainer(model, seasoned(model).to(device), 8), random_batch([40] * 8)
    with trainer.unchanged():
        trainer.way = startup.captured_way(trainer, [Size(8, 64)], batch, compiling=False)
    first, other, again = (trainer.step(batch, step, lr=0).item() for step in (1, 2, 1))
    assert first == pytest.approx(again, rel=1e-5) and first != pytest.approx(other, rel=1e-5)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["charcnn", "vdcnn"])
def test_mixed_precision_lowers_the_loss(family, half, device):
    model = config(family, **TINY)
    batch, defaults = examples(reviews(8), model), TrainingDefaults.at_width(**TINY)
    schedule = Schedule.of(Recipe(epochs=40), 8, defaults)
    trainer = TrainStep(family, seasoned(model).to(device), schedule, np.ones(3), half)
    with trainer.unchanged():
        trainer.way = startup.captured_way(
            trainer, startup.sizes_for(trainer, [batch]), batch, False
        )
    losses = [trainer.step(batch, step).item() for step in range(40)]
    assert np.mean(losses[-5:]) < 0.7 * np.mean(losses[:5])


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_an_overflow_in_fp16_moves_no_kernel_and_training_goes_on(recipe, device):
    model = MODELS["charcnn"]
    net, batch = seasoned(model).to(device), examples(reviews(8), model)
    trainer, kernel = new_trainer(model, net, 8, torch.float16, recipe=recipe), net.convs[2].weight
    before = kernel.detach().clone()
    with kernel.register_hook(lambda gradient: gradient * math.nan):
        trainer.step(batch, 0)
    assert kernel.equal(before)
    for step in range(1, 12):
        trainer.step(batch, step)
    assert not kernel.equal(before)
    assert all(weight.isfinite().all() for weight in net.parameters())


def test_a_shared_frame_sums_its_gradient_in_float32(device):
    """bf16 cannot count past 256."""
    model = MODELS["vdcnn"]
    net = packed(model, seasoned(model).to(device))
    ids = random_ids([1] * 300, 69)
    strip = Strip(*(each.to(device) for each in net.layout.pack(ids, net.layout.needed(ids))))
    level = net.level(strip, stride=8)
    values = torch.zeros(len(strip.kinds), 1, dtype=torch.bfloat16, device=device)
    Frames(values.requires_grad_(), level).padded(level.count(level.length)).sum().backward()
    assert values.grad[level.first_edge_frame].item() == 300
