import pytest
import torch

from textray.training.muon import Muon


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
