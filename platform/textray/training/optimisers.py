"""Each recipe's optimisers. A group's `scale` is its rate as a multiple of the schedule's."""

from typing import Any

import torch
from torch.nn import BatchNorm1d
from torch.optim import SGD, AdamW, Optimizer

from textray.models.base import CharacterNetwork, Network
from textray.models.tables import divide
from textray.training.adagrad import RowAdagrad
from textray.training.muon import Muon
from textray.training.schedule import Schedule

MOMENTUM = 0.9

# A character's row of the table sums few inputs and a dense unit thousands. At one common rate
# the table hardly moves while the dense units die, which is how these networks stick at chance.
TABLE_SCALE, DENSE_SCALE = 12, 0.3
NORMALISED_SCALE = 4  # batch norm undoes a kernel's growth, so it can take longer steps
DELICATE_SCALE = 0.02
BETAS = MOMENTUM, 0.99


def for_recipe(network: Network, schedule: Schedule) -> list[Optimizer]:
    decay = schedule.weight_decay
    if schedule.paper:
        return [_for_the_papers(network, decay)]
    if isinstance(network, CharacterNetwork):
        return _for_characters(network, decay)

    tables, rest = divide(network)
    delicate = set(network.delicate())
    by_rows = [
        {
            "params": [table.weight],
            "scale": table.rate,
            "weight_decay": decay / table.rate,
            "floor": table.damping / schedule.batch_size,  # as the loss is a mean
        }
        for table in tables
    ]
    whole: list[dict[str, Any]] = [
        {"params": [p for p in rest if p not in delicate]},
        {"params": [p for p in rest if p in delicate], "scale": DELICATE_SCALE},
    ]
    adam = [AdamW(whole, betas=BETAS, weight_decay=decay, fused=True)] if rest else []
    return [*adam, RowAdagrad(by_rows)] if tables else [*adam]


def _for_the_papers(network: Network, decay: float) -> Optimizer:
    # Crepe decays outside the momentum buffer. Inside it, a decay counts 1 / (1 - m) times.
    sgd = SGD(network.parameters(), 0, MOMENTUM, weight_decay=decay * (1 - MOMENTUM), fused=True)
    for weight in network.parameters():  # or an fp16 overflow in the first step leaves it unset
        sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return sgd


def _for_characters(network: CharacterNetwork, decay: float) -> list[Optimizer]:
    rest = [p for p in network.parameters() if p is not network.table]
    biases, dense, kernels = ([p for p in rest if p.dim() == dims] for dims in (1, 2, 3))
    groups: list[dict[str, Any]] = [
        {"params": [network.table], "scale": TABLE_SCALE, "weight_decay": decay / TABLE_SCALE},
        {"params": dense, "scale": DENSE_SCALE, "weight_decay": decay},
        {"params": biases, "scale": DENSE_SCALE, "weight_decay": 0},
    ]
    muon = Muon(kernels, 0, decay)
    if any(isinstance(layer, BatchNorm1d) for layer in network.modules()):
        muon.param_groups[0]["scale"] = NORMALISED_SCALE
    return [AdamW(groups, betas=BETAS, fused=True), muon]
