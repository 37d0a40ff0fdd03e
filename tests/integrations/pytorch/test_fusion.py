"""Array functions and ``@fuse`` on tensors."""

import pytest
import torch

import numbagpu as ng


def test_tensors_in_give_tensors_out(device):
    x = torch.arange(6.0, device=device).reshape(2, 3)
    functions = [
        lambda x: ng.add(x, 1),
        lambda x: ng.sum(x, 0),
        lambda x: ng.take(x, [2, 0], 1),
        lambda x: ng.cumulative_sum(x, 1),
    ]
    fused = [lambda x: x * x.itemsize, lambda x: x[:, ::-1], lambda x: x.reshape(-1, copy=True)]
    for function in *functions, *map(ng.fuse, functions + fused):
        for _ in range(2):
            found = function(x)
            assert type(found) is torch.Tensor
            assert found.tolist() == function(ng.asarray(x)).tolist()


def test_views_of_a_tensor_share_its_memory(device):
    @ng.fuse
    def function(z):
        backwards = z[::-1]
        z.real[0] = 9
        backwards[0] = 7
        return backwards.real + backwards.imag

    whole = torch.tensor([1j, 2j, 3j, 4j], device=device)
    for _ in range(2):
        assert function(whole[:3]).tolist() == [7, 2, 10]
    assert whole.tolist() == [9 + 1j, 2j, 7, 4j]
    with pytest.raises(ValueError, match="read-only"):
        function(whole.conj())


def test_pytorchs_own_work_on_a_captured_tensor_keeps_its_place(device):
    weights, buffer = torch.ones(2, device=device), torch.zeros(2, device=device)

    @ng.fuse
    def function(x):
        product = x * weights
        weights.add_(1)
        ng.add(x, 1, out=buffer)
        return product + buffer.sum()

    x = torch.ones(2, device=device)
    assert [function(x)[0].item() for _ in range(2)] == [5, 6]


def test_no_gradient_is_cut_in_silence(device):
    x = torch.ones((), device=device, requires_grad=True)
    doubled, captured = ng.fuse(lambda a: a * 2), ng.fuse(lambda a: a * x)
    doubled(x.detach())
    for call in doubled, ng.exp, lambda x: captured(x.detach()), lambda x: ng.full(2, x):
        with pytest.raises(ValueError, match="gradient"):
            call(x)
