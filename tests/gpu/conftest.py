"""What a GPU does otherwise than a CPU. Most tests also run on a CPU that is treated as one."""

import pytest
import torch

import card
from samples import GPU


@pytest.fixture(params=["cpu", GPU])
def device(request, monkeypatch):
    if request.param == "cpu":
        card.pretend(monkeypatch)
    return torch.device(request.param)
