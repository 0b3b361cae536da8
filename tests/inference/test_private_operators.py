"""Scoring calls operators that are private to torch, and does without them where they fail."""

import platform
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from samples import TINY, config, fields, reviews, seasoned
from textray import TextrayError
from textray.inference import devices, network, onednn
from textray.inference.classifier import Classifier
from textray.inference.config import Calibration
from textray.inference.engine import record_ranges
from textray.models.packed.frames import Kernels

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="they are for x86 CPUs")

CPU = torch.device("cpu")
TEXTS = fields([text for text, _ in reviews(10)])
OPERATORS = {
    "ONEDNN": [
        "_convolution_pointwise",
        "_linear_pointwise",
        "_reorder_convolution_weight",
        "_reorder_linear_weight",
    ],
    "QUANTIZED": ["qconv_pointwise", "qlinear_pointwise", "qconv_prepack", "qlinear_prepack"],
}
FAULTS = ["missing", "takes other arguments"]


def forget_probes():
    onednn.has_prepacked.cache_clear()
    onednn.has_int8.cache_clear()


@pytest.fixture(autouse=True)
def fresh_probes():
    forget_probes()
    yield
    forget_probes()


def spoil(monkeypatch, name, fault):
    """Show textray a torch in which one operator has a fault."""
    [namespace] = [namespace for namespace, names in OPERATORS.items() if name in names]
    operators = {each: getattr(getattr(onednn, namespace), each) for each in OPERATORS[namespace]}
    real = operators.pop(name)
    if fault == "takes other arguments":
        operators[name] = lambda *arguments: real("new", *arguments)
    elif fault == "is wrong":
        operators[name] = lambda *arguments: torch.zeros_like(real(*arguments))
    monkeypatch.setattr(onednn, namespace, SimpleNamespace(**operators))
    forget_probes()


def calibrated(family="vdcnn"):
    model = config(family, **TINY)
    net = seasoned(model)
    ranges = record_ranges(family, net, model.encoder(TEXTS))
    return replace(network.store(model, net), int8=Calibration(ranges, 0.5, None))


def kernels_of(classifier):
    [(_, engine, _)] = classifier.members
    return type(engine.fast.kernels)


def test_the_pinned_torch_has_them_all():
    """If this fails after an upgrade, scoring is still right, but slower and without int8."""
    assert onednn.has_prepacked(torch.float32)
    assert onednn.has_int8()
    assert onednn.has_prepacked(torch.bfloat16) or not devices.has_bf16(CPU)
    assert "avx512_bf16" in torch.cpu.get_capabilities()
    assert kernels_of(Classifier(calibrated(), "cpu")) is onednn.Prepacked


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        *((name, fault) for name in OPERATORS["ONEDNN"] for fault in FAULTS),
        ("_convolution_pointwise", "is wrong"),
    ],
)
@pytest.mark.parametrize("family", ["charcnn", "vdcnn"])
def test_without_one_the_public_path_gives_the_same_probabilities(family, name, fault, monkeypatch):
    stored = calibrated(family)
    expected = Classifier(stored, "cpu").probabilities(TEXTS)
    spoil(monkeypatch, name, fault)
    monkeypatch.setattr(devices, "has_bf16", lambda _: True)
    for precision, tolerance in [("fp32", 1e-4), ("bf16", 0.2)]:
        classifier = Classifier(stored, "cpu", precision)
        assert kernels_of(classifier) is Kernels
        np.testing.assert_allclose(classifier.probabilities(TEXTS), expected, 0, tolerance)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", [*OPERATORS["QUANTIZED"], "_convolution_pointwise"])
def test_without_one_a_model_is_still_calibrated_but_int8_is_refused(name, fault, monkeypatch):
    spoil(monkeypatch, name, fault)
    stored = calibrated()
    assert stored.int8.ranges
    assert not onednn.has_int8()
    with pytest.raises(TextrayError, match=r"int8 needs oneDNN operators .* Leave --precision out"):
        Classifier(stored, "cpu", "int8")


def test_probing_draws_no_random_number():
    before = torch.get_rng_state()
    assert onednn.has_int8()
    assert torch.get_rng_state().equal(before)


def test_a_cpu_is_taken_to_lack_bf16_only_if_torch_has_no_way_to_tell(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    assert devices.has_bf16(CPU)
    monkeypatch.delattr(torch.cpu, "get_capabilities")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True, raising=False)
    assert devices.has_bf16(CPU)
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert not devices.has_bf16(CPU)
