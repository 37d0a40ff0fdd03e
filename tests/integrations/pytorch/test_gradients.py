"""Gradients flow through the linear calls, and no other call cuts one in silence."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import numbagpu as ng
from tests.integrations.pytorch.cases import CASES, every_case


@every_case
def test_gradcheck(name, device):
    case = CASES[name]
    operands = case.operands(device)
    assert gradcheck(case.function, operands, fast_mode=device == "cpu", check_forward_ad=True)
    with torch.no_grad():
        plain = case.function(*operands)
    assert torch.equal(case.function(*operands), plain)


@pytest.mark.parametrize("name", ["rfft", "real filter", "convolve", "matmul"])
def test_second_derivatives(name, device):
    case = CASES[name]
    assert gradgradcheck(case.function, case.operands(device), fast_mode=True)


def test_functional_gradients(device):
    x = torch.randn(6, dtype=torch.float64, device=device)
    ours = torch.func.grad(lambda x: ng.fft.rfft(x).abs().sum())(x)
    assert torch.allclose(ours, torch.func.grad(lambda x: torch.fft.rfft(x).abs().sum())(x))


def test_held_plans_have_gradients(device):
    a, b = CASES["matmul"].operands(device)
    assert gradcheck(ng.Contraction("...ij,...jk", a, b), (a, b), fast_mode=True)
    plan = ng.fft.Plan(b.shape, "float64", kind="rfft", axes=(1,))
    assert gradcheck(plan.execute, (b,), fast_mode=True)


def test_any_operand_with_a_gradient_makes_the_result_a_tensor(device):
    weights = torch.ones(3, dtype=torch.float64, device=device, requires_grad=True)
    data = ng.to_device(np.arange(3.0))
    total = ng.matmul(data[::-1], weights)
    ng.fill(data, 0)  # Autograd has the values that were used.
    total.backward()
    assert weights.grad.tolist() == [2, 1, 0]


def test_an_operand_is_saved_only_for_the_others_gradients(device):
    leaf = torch.ones(6, dtype=torch.float64, device=device, requires_grad=True)
    x = 2 * leaf
    spectrum = ng.fft.rfft(x)
    x.zero_()
    spectrum[0].real.backward()
    assert leaf.grad.tolist() == pytest.approx([2] * 6)


CUTS = {
    "out": lambda x: ng.scale(x, 2, out=torch.empty_like(x)),
    "an Array as out": lambda x: ng.copy(x, out=ng.empty(8, "complex128")),
    "a tracked out": lambda x: ng.copy(x.detach(), out=x),
    "fill": lambda x: ng.fill(x, 0),
    "assignment": lambda x: ng.empty(8, "complex128").__setitem__(..., x),
    "layer": lambda x: ng.fft.layer(x, 0),
    "graphed": ng.graphed(lambda x: ng.scale(x, 2)),
    "a load": lambda x: ng.fft.Plan(8, "complex128", load=lambda x, i: x[i]).execute(x),
}


@pytest.mark.parametrize("name", CUTS)
def test_a_call_that_would_cut_a_gradient_raises(name, device):
    x = torch.ones(8, dtype=torch.complex128, device=device, requires_grad=True)
    with pytest.raises(ValueError, match=r"\.detach\(\)"):
        CUTS[name](x)
    assert x.tolist() == [1] * 8


def test_a_tangent_is_not_cut_either(device):
    x = torch.ones(8, device=device)
    with forward_ad.dual_level(), pytest.raises(ValueError, match="detach"):
        ng.scale(forward_ad.make_dual(x, x), 2, out=torch.empty_like(x))


def test_transfers_and_views_take_a_tensor_with_a_gradient(device):
    x = torch.ones(8, device=device, requires_grad=True)
    assert ng.to_host(x).tolist() == [1] * 8
    assert ng.to_host(ng.scale(ng.asarray(x), 2)).tolist() == [2] * 8
    with torch.no_grad():
        assert not ng.scale(x, 2).requires_grad


def test_a_graphed_function_sees_new_data_and_a_gradient_being_turned_on(device):
    weights = torch.ones(2, dtype=torch.float64, device=device, requires_grad=True)
    f, x = ng.graphed(lambda x: ng.matmul(weights, x)), ng.to_device(np.ones(2))
    with torch.no_grad():
        for total in 2, 4, 6:
            assert f(x).item() == total
            weights.data = weights.data + 1
        f(x)
    with pytest.raises(ValueError, match="detach"):
        f(x)
