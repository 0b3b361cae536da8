import pytest
import torch

import card
from textray.training.optimisers import Muon


@pytest.mark.parametrize("shape", [(32, 24, 3), (64, 4, 3)])
def test_muon_follows_torchs_own_on_the_flattened_kernel(shape):
    torch.manual_seed(0)
    kernel = torch.randn(shape, requires_grad=True)
    start = kernel.detach().flatten(1).clone()
    matrix = start.clone().requires_grad_()
    ours = Muon([kernel], lr=0.1, weight_decay=0.2)
    theirs = torch.optim.Muon([matrix], 0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw")
    for _ in range(5):
        kernel.grad = torch.randn(shape)
        matrix.grad = kernel.grad.flatten(1)
        ours.step()
        theirs.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.03 * (matrix - start).norm()


def test_kernels_in_one_padded_stack_move_as_each_does_alone(monkeypatch):
    torch.manual_seed(0)
    shapes = [(8, 2, 3), (32, 24, 3), (16, 8, 1), (32, 24, 3), (40, 4, 3)]
    starts = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    stacked, alone = ([start.clone().requires_grad_() for start in starts] for _ in range(2))
    optimisers = [Muon([kernel], lr=0.1, weight_decay=0.2) for kernel in alone]
    card.pretend(monkeypatch)
    optimisers.append(Muon(stacked, lr=0.1, weight_decay=0.2))
    assert len(optimisers[-1].stacks) == 1
    for _ in range(3):
        for ours, theirs in zip(stacked, alone, strict=True):
            ours.grad = theirs.grad = torch.randn_like(ours)
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(stacked, alone, rtol=0, atol=1e-9)
