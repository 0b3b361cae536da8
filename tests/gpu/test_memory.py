"""A batch that does not fit on the card is taken in smaller ones."""

import copy

import numpy as np
import pytest
import torch

from card import MODELS, new_trainer, random_batch
from samples import examples, random_ids, reviews, seasoned
from textray import TextrayError
from textray.inference.engine import Engine
from textray.models.packed.strip import Layout
from textray.training import startup


def limit_memory(monkeypatch, rows):
    """Returns the sizes of the batches that fitted."""
    pack, fitted = Layout.pack, []

    def limited(layout, ids, size):
        if len(ids) > rows:
            raise torch.OutOfMemoryError
        fitted.append(len(ids))
        return pack(layout, ids, size)

    monkeypatch.setattr(Layout, "pack", limited)
    return fitted


def test_scoring_halves_its_batch_until_it_fits(device, monkeypatch):
    model, ids = MODELS["vdcnn"], random_ids([30] * 50, 69)
    engine = Engine(model.family, seasoned(model).double(), device)
    expected, fitted = engine.probabilities(ids), limit_memory(monkeypatch, 20)
    np.testing.assert_allclose(engine.probabilities(ids), expected, rtol=0, atol=1e-9)
    assert sum(fitted) == 50 and 10 <= fitted[0] <= 20

    limit_memory(monkeypatch, 0)
    with pytest.raises(TextrayError, match="no memory left for even one text"):
        engine.probabilities(ids)


@pytest.mark.parametrize("captured", [False, True])
def test_a_batch_that_does_not_fit_is_learned_in_pieces(device, monkeypatch, captured):
    model = MODELS["charcnn"]
    batch, nets = examples(reviews(13), model), [seasoned(model).double().to(device) for _ in "ab"]
    whole = new_trainer(model, nets[0], 13, recipe="paper").step(batch, 0)
    fitted = limit_memory(monkeypatch, 5)
    trainer = new_trainer(model, nets[1], 13, sample=batch, recipe="paper")
    if captured:
        with trainer.unchanged():
            pieces = trainer.pieces(batch)
            trainer.way = startup.captured_way(
                trainer, startup.sizes_for(trainer, pieces), pieces[0], False
            )
    torch.testing.assert_close(trainer.step(batch, 0), whole)
    assert fitted[-4:] == [4, 3, 3, 3]
    torch.testing.assert_close(nets[1].state_dict(), nets[0].state_dict(), rtol=0, atol=1e-9)


def test_trying_sizes_leaves_the_network_as_it_was(device, monkeypatch):
    model = MODELS["vdcnn"]
    net, sample = seasoned(model).to(device), random_batch([3, 90])
    before = copy.deepcopy(net.state_dict())
    limit_memory(monkeypatch, 5)
    assert new_trainer(model, net, 16, sample=sample).at_once == 4
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert not any(weight.grad.any() for weight in net.parameters())

    limit_memory(monkeypatch, 0)
    with pytest.raises(TextrayError, match="no memory left"):
        new_trainer(model, net, 16, sample=sample)


def test_the_workers_meet_before_the_probe_and_the_cache_is_emptied_after_it(device, monkeypatch):
    """NCCL takes its memory at its first call, and cannot use what torch keeps in hand."""
    model, calls = MODELS["vdcnn"], limit_memory(monkeypatch, 99)
    monkeypatch.setattr(
        "textray.training.step.TrainStep.synchronise", lambda _: calls.append("met")
    )
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: calls.append("emptied"))
    new_trainer(model, seasoned(model).to(device), 16, sample=random_batch([3, 90]))
    assert calls == ["met", 16, "emptied"]
