"""Which cards a job takes, and in what precision. The cards here are mocks."""

from functools import partial

import numpy as np
import pytest
import torch

from samples import TINY, config, random_ids, scrambled, seasoned, slim
from textray import TextrayError, models
from textray.inference import devices, network
from textray.inference.classifier import Classifier
from textray.inference.engine import Engine


@pytest.fixture
def cards(monkeypatch):
    def cards(*capabilities, driver=True, built=("sm_75", "sm_80", "sm_90a", "compute_120")):
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver)
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)

    return cards


@pytest.mark.parametrize(
    ("capabilities", "usable"),
    [([(7, 5), (8, 9), (9, 0), (13, 0)], 4), ([(7, 0)], 0), ([(8, 0), (10, 0), (8, 0)], 1)],
)
def test_a_card_needs_kernels_in_this_pytorch(cards, capabilities, usable):
    cards(*capabilities)
    count, obstacle = devices.usable_gpus()
    assert (count, obstacle is None) == (usable, usable == len(capabilities))
    assert devices.choose("auto").type == ("cuda" if usable else "cpu")


def test_with_a_driver_that_is_too_old_a_model_takes_cpus_and_says_why(cards):
    model = config(**TINY)
    stored = network.store(model, seasoned(model))
    cards((9, 0), driver=False)
    classifier = Classifier(stored)
    assert classifier.predict("lovely")[0].error is None
    assert classifier.notes == ["No GPU can be used: the driver does not run PyTorch's CUDA 13.0."]
    with pytest.raises(TextrayError, match=r"driver does not run .* Use --device cpu"):
        Classifier(stored, "gpu")


def test_linear_families_take_cpus_unless_asked(cards):
    model = slim("ngram")
    stored = network.store(model, scrambled(model))
    cards((9, 0))
    [(_, engine, _)] = Classifier(stored).members
    assert engine.device.type == "cpu"
    assert models.device_for(["ngram", "bayes", "bow", "tfidf", "centroids"], "auto") == "cpu"
    assert models.device_for(["ngram", "kimcnn"], "auto") == "auto"
    assert models.device_for(["ngram"], "gpu") == "gpu"


def test_a_card_without_bf16_gets_fp16(monkeypatch):
    for native, half in [(True, torch.bfloat16), (False, torch.float16)]:
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda native=native, **_: native)
        assert devices.mixed_precision(torch.device("cuda")) == half
    assert devices.mixed_precision(torch.device("cpu")) is None


def test_float32_stays_float32_whatever_the_caller_allows(request):
    backends, seen = torch.backends, []
    switches = [backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul]
    switches.append(backends.mkldnn.matmul)
    callers = ["ieee", "tf32", "tf32", "bf16"]  # of which the first makes the old flags raise
    for switch, precision in zip(switches, callers, strict=True):
        request.addfinalizer(partial(setattr, switch, "fp32_precision", switch.fp32_precision))
        switch.fp32_precision = precision

    net = seasoned(config(**TINY))
    net.head[-1].register_forward_hook(lambda *_: seen.extend(s.fp32_precision for s in switches))
    found = Engine("vdcnn", net, torch.device("cpu")).probabilities(random_ids([9], 69))
    assert np.isfinite(found).all() and seen == ["ieee"] * 4
    assert [switch.fp32_precision for switch in switches] == callers
