"""An untrained network so small that a benchmark measures the pipeline around it."""

from dataclasses import replace

import torch

from textray import models
from textray.corpus.columns import SourceColumns
from textray.inference import network
from textray.inference.config import ModelConfig

WIDTH, LENGTH = 0.0625, 128


def save_slim_model(folder):
    encoder = replace(models.family("vdcnn").encoder, length=LENGTH)
    config = ModelConfig(
        "vdcnn", {"width": WIDTH}, encoder, ["a", "b", "c"], SourceColumns(("text",))
    )
    torch.manual_seed(0)
    net = network.build(config)
    net.initialise(True)
    network.store(config, net).write(folder)
