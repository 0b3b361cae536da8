"""Each recipe's optimisers. A group's `scale` is its rate as a multiple of the schedule's."""

from typing import Any

from torch.nn import BatchNorm1d
from torch.optim import SGD, AdamW, Optimizer

from textray.training.muon import Muon
from textray.training.schedule import Schedule

MOMENTUM = 0.9

# A character's row of the table sums few inputs and a dense unit thousands. At one common rate
# the table hardly moves while the dense units die, which is how these networks stick at chance.
TABLE_SCALE, DENSE_SCALE = 12, 0.3
NORMALISED_SCALE = 4  # batch norm undoes a kernel's growth, so it can take longer steps


def for_recipe(network: Any, schedule: Schedule) -> list[Optimizer]:
    decay = schedule.weight_decay
    if schedule.paper:
        # Crepe decays outside the momentum buffer. Inside it, a decay counts 1 / (1 - m) times.
        return [SGD(network.parameters(), 0, MOMENTUM, weight_decay=decay * (1 - MOMENTUM))]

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
    return [AdamW(groups, betas=(MOMENTUM, 0.99), fused=True), muon]
