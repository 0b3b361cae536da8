"""Building a torch network from a stored model, and storing one."""

from collections.abc import Sequence
from dataclasses import replace

import safetensors.torch
import torch
from torch import nn

from textray import models
from textray.inference.checksums import Damaged
from textray.inference.config import WAY_OUT, ModelConfig, StoredModel
from textray.models.base import Network


def build(config: ModelConfig) -> Network:
    """Build the plain network that a config describes, untrained."""
    family = models.family(config.family)
    return family.plain(family.settings_type(**config.shape), config.encoder, len(config.labels))


def count_parameters(config: ModelConfig) -> int:
    """Count a network's weights, without taking memory for them."""
    with torch.device("meta"):
        return sum(weight.numel() for weight in build(config).parameters())


def store(config: ModelConfig, network: nn.Module) -> StoredModel:
    """Return a network's present weights and its config, as a model."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    return StoredModel(config, safetensors.torch.save(tensors))


def restore(model: StoredModel) -> Network:
    """Build a model's network with its trained weights, ready to score."""
    with torch.device("meta"):  # no time spent on random weights, and the caller's seed untouched
        network = build(model.config)
    try:
        network.load_state_dict(safetensors.torch.load(model.weights), assign=True)
    except RuntimeError as error:
        raise Damaged(
            f"The model is damaged: its weights do not fit its config. {WAY_OUT}"
        ) from error
    return network.eval()


def inherit(network: nn.Module, labels: Sequence[str], base: StoredModel) -> None:
    """Take over a trained model's weights. A class that it lacks keeps its initial ones."""
    # A tensor's axis of classes is the one that grows when the model gets one more class.
    with torch.device("meta"):
        probe = build(replace(base.config, labels=[*base.config.labels, ""])).state_dict()
    known = [i for i, label in enumerate(labels) if label in base.config.labels]
    theirs = [base.config.labels.index(labels[i]) for i in known]
    trained = safetensors.torch.load(base.weights)
    for name, ours in network.state_dict().items():
        axes = [i for i, n in enumerate(probe[name].shape) if n != trained[name].shape[i]]
        if axes:
            ours.movedim(axes, [0])[known] = trained[name].movedim(axes, [0])[theirs]
        else:
            ours.copy_(trained[name])
