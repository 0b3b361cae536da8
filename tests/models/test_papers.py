import pytest
import torch

from textray.models import charcnn, vdcnn
from textray.text.characters import Alphabet, Characters


def reading(symbols, length):
    return Characters(alphabet=Alphabet("any", "a" * (symbols - 2)), length=length)


def parameters(network, *arguments):
    with torch.device("meta"):
        return sum(p.numel() for p in network(*arguments).parameters())


@pytest.mark.parametrize(
    ("size", "inputs", "classes", "count"),
    [
        ("small", 69, 4, 11_337_988),
        ("small", 69, 14, 11_348_238),
        ("small", 70, 4, 11_339_780),
        ("large", 69, 4, 95_933_444),
        ("large", 69, 14, 95_953_934),
        ("large", 70, 4, 95_940_612),
    ],
)
def test_charcnn_parameter_count(size, inputs, classes, count):
    assert (
        parameters(charcnn.CharCNN, charcnn.Settings(size), reading(inputs + 1, 1014), classes)
        == count
    )


@pytest.mark.parametrize("pooling", ["max", "kmax", "conv"])
@pytest.mark.parametrize(
    ("depth", "plain", "with_shortcuts"),
    [
        (9, 14_178_068, 14_351_892),
        (17, 16_272_788, 16_446_612),
        (29, 16_644_884, 16_818_708),
        (49, 19_777_172, 19_950_996),
    ],
)
def test_vdcnn_parameter_count(depth, pooling, plain, with_shortcuts):
    for shortcuts, count in [(False, plain), (True, with_shortcuts)]:
        settings = vdcnn.Settings(depth, pooling, shortcuts)
        assert parameters(vdcnn.VDCNN, settings, vdcnn.ENCODER, 4) == count


@pytest.mark.parametrize("pooling", ["max", "kmax", "conv"])
def test_vdcnn_halves_the_length_three_times(pooling):
    net = vdcnn.VDCNN(vdcnn.Settings(pooling=pooling, width=0.125), vdcnn.ENCODER, 4)
    assert net.body(torch.randn(2, 8, 1024)).shape == (2, 64, 128)


@pytest.mark.parametrize(("size", "std"), [("small", 0.05), ("large", 0.02)])
def test_charcnn_paper_initialisation(size, std):
    net = charcnn.CharCNN(charcnn.Settings(size, width=0.25), reading(70, 123), 4)
    net.initialise(paper=True)
    for tensor in (net.convs[0].weight, net.dense.weight, net.dense.bias):
        assert tensor.std().item() == pytest.approx(std, rel=0.15)
