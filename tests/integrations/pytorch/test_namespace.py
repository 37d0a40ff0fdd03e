"""The Array API's creation and manipulation functions give tensors for tensors."""

import numpy as np
import pytest
import torch

import numbagpu as ng

CALLS = {
    "broadcast_to": lambda xp, x: xp.broadcast_to(x[1], (2, 3)),
    "concat": lambda xp, x: xp.concat([x, x]),
    "diff": lambda xp, x: xp.diff(x, prepend=0),
    "flip": lambda xp, x: xp.flip(x, 1),
    "full_like": lambda xp, x: xp.full_like(x, 2),
    "repeat": lambda xp, x: xp.repeat(x, [2, 1], 0),
    "reshape": lambda xp, x: xp.reshape(x.T, (-1,)),
    "tril": lambda xp, x: xp.tril(x),
    "vecdot": lambda xp, x: xp.vecdot(x, x),
}


@pytest.mark.parametrize("name", CALLS)
def test_tensors_in_give_a_tensor(name, device):
    host = np.arange(6.0).reshape(2, 3)
    result = CALLS[name](ng, torch.tensor(host, device=device))
    assert type(result) is torch.Tensor
    assert result.tolist() == CALLS[name](np, host).tolist()


def test_a_model_may_require_a_gradient(device):
    x = torch.ones(3, device=device, requires_grad=True)
    assert ng.zeros_like(x).tolist() == [0, 0, 0]
    assert not ng.empty_like(x).requires_grad
