"""Between a stored model and a torch module."""

from collections.abc import Sequence
from typing import Any

import safetensors.torch
import torch
from torch import nn

from textray import models
from textray.inference.config import ModelConfig, StoredModel


def build(config: ModelConfig) -> Any:
    family, encoder = models.family(config.family), config.encoder
    shape = family.shape(**config.shape)
    return family.plain(shape, encoder.alphabet.size, encoder.length, len(config.labels))


def count_parameters(config: ModelConfig) -> int:
    with torch.device("meta"):
        return sum(weight.numel() for weight in build(config).parameters())


def store(config: ModelConfig, network: nn.Module) -> StoredModel:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    return StoredModel(config, safetensors.torch.save(tensors))


def restore(model: StoredModel) -> nn.Module:
    with torch.device("meta"):  # no time spent on random weights, and the caller's seed untouched
        network = build(model.config)
    network.load_state_dict(safetensors.torch.load(model.weights), assign=True)
    return network.eval()


def inherit(network: Any, labels: Sequence[str], base: StoredModel) -> None:
    """Take over a trained model's weights. A class that it lacks keeps its random ones."""
    trained: Any = restore(base)
    known = [i for i, label in enumerate(labels) if label in base.config.labels]
    theirs = [base.config.labels.index(labels[i]) for i in known]
    for ours, last in zip(
        network.head[-1].parameters(), trained.head[-1].parameters(), strict=True
    ):
        ours.data[known] = last.data[theirs]
    trained.head[-1] = network.head[-1]
    network.load_state_dict(trained.state_dict())
