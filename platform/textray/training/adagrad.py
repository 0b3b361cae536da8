"""Adagrad with one accumulator for each row of a table.

A row that a batch does not touch stays as it is. So a step costs what the batch holds, however
large the table, and a sparse gradient gives what the dense one would.
"""

from typing import Any

import torch


class RowAdagrad(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]]) -> None:
        """Below a group's `floor`, gradients count in proportion, as in SGD."""
        super().__init__(groups, {"lr": 0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            [table] = group["params"]
            if "squares" not in self.state[table]:
                self.state[table]["squares"] = table.new_zeros(len(table), 1)
            squares, gradient = self.state[table]["squares"], table.grad
            gradient = gradient.coalesce() if gradient.is_sparse else gradient.to_sparse(1)
            rows, values = gradient.indices()[0], gradient.values()

            new = values.square().mean(dim=1, keepdim=True)
            sums = squares.index_select(0, rows) + new
            squares.index_copy_(0, rows, sums)
            weights = table.index_select(0, rows)
            update = values * (sums + group["floor"] ** 2).rsqrt()
            if group["weight_decay"]:
                update += group["weight_decay"] * weights * (new > 0)
            table.index_copy_(0, rows, weights.sub_(update, alpha=group["lr"]))
