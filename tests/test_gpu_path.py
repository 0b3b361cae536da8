"""What a GPU does otherwise than a CPU. Each test also runs on a CPU that is treated as one."""

import copy
import math
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch

from samples import GPU, TINY, config, examples, random_ids, reviews, seasoned
from textray import TextrayError, models
from textray.corpus.examples import Examples
from textray.inference import devices
from textray.inference.engine import Engine
from textray.models import fast
from textray.models.base import Pace
from textray.models.kernels import Kernels
from textray.models.layout import Layout
from textray.models.packed import Packed
from textray.settings import Recipe
from textray.training.learner import Learner
from textray.training.schedule import Schedule

MODELS = {
    "charcnn": config("charcnn", 420, width=0.0625, dropout=0),
    "vdcnn": config(length=400, width=0.0625),
    "vdcnn-kmax": config(length=72, width=0.25, pooling="kmax"),
    "vdcnn-29-conv": config(length=403, width=0.0625, depth=29, pooling="conv", shortcuts=True),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
both_families = pytest.mark.parametrize("model", [*MODELS.values()][:2], ids=[*MODELS][:2])


@pytest.fixture(params=["cpu", GPU])
def device(request, monkeypatch):
    monkeypatch.setattr(fast, "EXACT_SIZES", set())
    return torch.device(request.param)


def packed(model, net):
    return models.family(model.family).fast(net, Kernels())


def learner(model, net, rows, half=None, sample=None, **recipe):
    schedule = Schedule.of(Recipe(batch_size=rows, **recipe), rows, Pace())
    return Learner(model.family, net, schedule, np.array([1.0, 2, 3]), half, sample)


def gradients(net):
    return torch.cat([weight.grad.flatten() for weight in net.parameters()])


def limit_memory(monkeypatch, rows):
    """Returns the sizes of the batches that fitted."""
    run, fitted = fast.Fast._run, []

    def limited(self, values, lengths, room):
        logits = run(self, values, lengths, room)
        if len(lengths) > rows:
            raise torch.OutOfMemoryError
        fitted.append(len(lengths))
        return logits

    monkeypatch.setattr(fast.Fast, "_run", limited)
    return fitted


@every_model
@pytest.mark.parametrize("seed", range(4))
def test_a_bucket_gives_the_plain_logits_gradients_and_statistics(model, device, seed):
    length, rng = model.encoder.length, np.random.default_rng(seed)
    lengths = [[0, 1, 40], [length] * 3, [length - 1, 0, 2], rng.integers(0, length, 9)][seed]
    ids, net = random_ids(lengths, 69, seed), seasoned(model).double().to(device)
    padded, twin = torch.from_numpy(ids.padded(length)).to(device), copy.deepcopy(net)

    expected = net(padded).softmax(-1).detach().cpu().numpy()
    found = Engine(model.family, twin, device).probabilities(ids)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)

    for logits in net.train()(padded), packed(model, twin).train()(ids):
        logits.logsumexp(-1).mean().backward()
    torch.testing.assert_close(twin.state_dict(), net.state_dict(), rtol=1e-9, atol=1e-9)
    assert (gradients(twin) - gradients(net)).abs().max() <= 1e-9 * gradients(net).abs().max()


def test_buckets_are_few_and_waste_under_a_quarter():
    counts = range(1, 2**16)
    rooms = np.array([*map(fast.bucket, counts)])
    assert (rooms >= counts).all() and (rooms < 1.25 * np.array(counts)).all()
    assert len(set(rooms[2**15 :])) == 4


@every_model
def test_the_host_asks_for_no_value_in_a_step(model, monkeypatch):
    """A tensor on the meta device has none to give."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which it lacks
    net = seasoned(model).to("meta").train()
    packed(model, net)(random_ids([5, 60, 0], 69)).sum().backward()
    assert all(weight.grad.shape == weight.shape for weight in net.parameters())


@both_families
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("card", [GPU])
def test_the_host_never_waits_in_a_step(model, half, recipe, card):
    ours = learner(model, seasoned(model).to(card), 8, half, recipe=recipe)
    ours.step(batch := examples(reviews(8), model), 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = ours.step(batch, 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@both_families
def test_a_common_shape_is_compiled_once_and_learns_the_same(model, device, monkeypatch):
    graphs, real = [], "inductor" if device.type == "cuda" else "aot_eager"

    def counting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(real)(graph, inputs)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counting))
    monkeypatch.setattr(fast, "EAGER_BATCHES", 2)
    net = seasoned(model).double().to(device).train()
    ours = packed(model, twin := copy.deepcopy(net))
    for step, lengths in enumerate([[200, 60], [1, 1], [9, 260], [300, 19], [150, 150], [1, 1]]):
        ids = random_ids(lengths, 69, step)
        for logits in net(torch.from_numpy(ids.padded(net.length)).to(device)), ours(ids):
            logits.logsumexp(-1).mean().backward()
        assert len(graphs) == (step >= 3)
    torch.testing.assert_close(gradients(twin), gradients(net), rtol=1e-6, atol=1e-6)
    torch.testing.assert_close(twin.state_dict(), net.state_dict())


def test_scoring_reviews_needs_few_shapes(device):
    model = config(length=1024, width=0.01)
    lengths = np.random.default_rng(0).lognormal(math.log(330), 0.7, 4096).astype(int).clip(0, 1024)
    engine = Engine(model.family, seasoned(model), device)
    engine.probabilities(random_ids(lengths, 69))
    assert engine.fast.shapes.total() >= 4
    assert len(engine.fast.shapes) <= 3


def test_scoring_halves_its_batch_until_it_fits(device, monkeypatch):
    model, ids = MODELS["vdcnn"], random_ids(range(50), 69)
    engine = Engine(model.family, seasoned(model).double(), device)
    expected, fitted = engine.probabilities(ids), limit_memory(monkeypatch, 20)
    np.testing.assert_allclose(engine.probabilities(ids), expected, rtol=0, atol=1e-9)
    assert fitted == [16, 16, 16, 2]

    limit_memory(monkeypatch, 0)
    with pytest.raises(TextrayError, match="no memory left for even one text"):
        engine.probabilities(ids)


def test_a_batch_that_does_not_fit_is_learned_in_pieces(device, monkeypatch):
    model = MODELS["charcnn"]
    batch, nets = examples(reviews(13), model), [seasoned(model).double().to(device) for _ in "ab"]
    whole = learner(model, nets[0], 13, recipe="paper").step(batch, 0)
    fitted = limit_memory(monkeypatch, 5)
    in_pieces = learner(model, nets[1], 13, sample=batch, recipe="paper").step(batch, 0)
    assert fitted == [4, 4, 3, 3, 3]  # the first was the trial
    torch.testing.assert_close(in_pieces, whole)
    torch.testing.assert_close(nets[1].state_dict(), nets[0].state_dict(), rtol=0, atol=1e-9)


def test_trying_sizes_leaves_the_network_as_it_was(device, monkeypatch):
    model = MODELS["vdcnn"]
    net, sample = seasoned(model).to(device), Examples(random_ids([3, 90], 69), np.arange(2))
    before = copy.deepcopy(net.state_dict())
    limit_memory(monkeypatch, 5)
    assert learner(model, net, 16, sample=sample).at_once == 4
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in net.parameters())

    limit_memory(monkeypatch, 0)
    with pytest.raises(TextrayError, match="no memory left"):
        learner(model, net, 16, sample=sample)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["charcnn", "vdcnn"])
def test_mixed_precision_lowers_the_loss(family, half, device):
    model = config(family, **TINY)
    batch, pace = examples(reviews(8), model), Pace.at_width(**TINY)
    schedule = Schedule.of(Recipe(epochs=40), 8, pace)
    ours = Learner(family, seasoned(model).to(device), schedule, np.ones(3), half)
    losses = [ours.step(batch, step).item() for step in range(40)]
    assert np.mean(losses[-5:]) < 0.7 * np.mean(losses[:5])


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_an_overflow_in_fp16_moves_no_kernel_and_training_goes_on(recipe, device):
    model = MODELS["charcnn"]
    net, batch = seasoned(model).to(device), examples(reviews(8), model)
    ours, kernel = learner(model, net, 8, torch.float16, recipe=recipe), net.convs[2].weight
    before = kernel.detach().clone()
    with kernel.register_hook(lambda gradient: gradient * math.nan):
        ours.step(batch, 0)
    assert kernel.equal(before)
    for step in range(1, 12):
        ours.step(batch, step)
    assert not kernel.equal(before)
    assert all(weight.isfinite().all() for weight in net.parameters())


def test_the_tail_sums_its_gradient_in_float32(device):
    frames = torch.zeros(2, 3, dtype=torch.bfloat16, device=device, requires_grad=True)
    empty_rows = Layout.of(64, 1, torch.zeros(64, dtype=torch.int32, device=device), 0)
    Packed(frames, empty_rows).padded(empty_rows.count(64)).sum().backward()
    assert frames.grad[0].tolist() == [64 * 64] * 3


def test_a_card_without_bf16_gets_fp16(monkeypatch):
    for native, half in [(True, torch.bfloat16), (False, torch.float16)]:
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda native=native, **_: native)
        assert devices.mixed_precision(torch.device("cuda")) == half
    assert devices.mixed_precision(torch.device("cpu")) is None
