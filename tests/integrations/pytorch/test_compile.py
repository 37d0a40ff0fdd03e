"""Our calls under torch.compile and PyTorch's tracers."""

import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.fx.experimental.proxy_tensor import make_fx

import numbagpu as ng
from tests.integrations.pytorch.cases import CASES, every_case

pytestmark = pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation")


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()


def assert_same_with_gradients(function, compiled, operands):
    expected, found = function(*operands), compiled(*operands)
    torch.testing.assert_close(found, expected)
    gradient = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, operands, gradient) for y in (found, expected))
    )


@every_case
def test_every_call_compiles_whole(name, device):
    case = CASES[name]
    compiled = torch.compile(case.function, fullgraph=True, backend="aot_eager")
    assert_same_with_gradients(case.function, compiled, case.operands(device))


def model(x, taps, weights):
    smooth = ng.fft.convolve(x.sin(), taps, "same", axes=1)
    power = ng.fft.rfft(ng.scale(smooth, 0.5)).abs()
    return ng.einsum("bf,fo->bo", power, weights).tanh() + ng.fft.dct(x)[:, :2]


def model_operands(batch, device):
    shapes = (batch, 6), (1, 3), (4, 2)
    return [torch.randn(s, dtype=torch.float64, device=device, requires_grad=True) for s in shapes]


@pytest.mark.gpu
@pytest.mark.unsanitized
def test_the_default_backend_with_its_graphs():
    for mode in None, "reduce-overhead":
        compiled = torch.compile(model, fullgraph=True, mode=mode)
        for _ in range(4):
            torch.compiler.cudagraph_mark_step_begin()
            assert_same_with_gradients(model, compiled, model_operands(5, "cuda"))


def test_new_batch_sizes_and_factors_compile_nothing(device):
    def filtered(x, taps, weights, gain):
        x = ng.fft.spectral_filter(ng.scale(x, gain), weights[:, 0])
        return ng.matmul(model(x, taps, weights), weights.T)

    counter = CompileCounter()
    compiled = torch.compile(filtered, fullgraph=True, backend=counter)
    for batch in range(7, 13):
        operands = *model_operands(batch, device), batch / 4
        torch.testing.assert_close(compiled(*operands), filtered(*operands))
    assert counter.frame_count == 2


def test_out_and_held_plans_compile(device):
    x, out = (torch.randn(2, 6, dtype=torch.float64, device=device) for _ in range(2))
    plan = ng.fft.Plan((2, 6), "float64", kind="rfft", axes=(1,))
    contraction = ng.Contraction("ij,ij->ij", x, x)

    def writes(x, out):
        ng.einsum("ij,j->ij", x, x[0], out=out, beta=2)
        ng.scale(out, 3, out=out)
        ng.fill(out[0], 1)
        return plan.execute(contraction(out, x))

    expected = out.clone()
    found = torch.compile(writes, fullgraph=True, backend="aot_eager")(x, out)
    torch.testing.assert_close((found, out), (writes(x, expected), expected))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("tracer", ["make_fx", "export", "jit"])
def test_a_tracer_sees_the_call(tracer, device):
    class Doubled(torch.nn.Module):
        def forward(self, x):
            return ng.scale(x, 2.0)

    x = torch.ones(4, device=device)
    traced = {
        "make_fx": lambda: make_fx(Doubled())(x),
        "export": lambda: torch.export.export(Doubled(), (x,)).module(),
        "jit": lambda: torch.jit.trace(Doubled(), x),
    }[tracer]()
    assert traced(3 * x).tolist() == [6] * 4


def test_the_operators_pass_pytorchs_own_checks(device):
    (x,), (a, b) = CASES["rfft"].operands(device), CASES["convolve"].operands(device)
    torch.library.opcheck(torch.ops.numbagpu.fft.default, ([x], "rfft", None, [0], None))
    torch.library.opcheck(torch.ops.numbagpu.convolve.default, ([a, b], "same", [1], True))


@pytest.mark.unsanitized
def test_the_integration_loads_with_the_first_tensor_even_while_compiling():
    script = """
import sys, torch, numbagpu as ng
ng.scale, ng.fft.rfft
assert "numbagpu.integrations.pytorch" not in sys.modules

def show(graph, _):
    print([str(node.target) for node in graph.graph.nodes if node.op == "call_function"])
    return lambda *_: [None]

function = lambda x: ng.bit_reverse(ng.fft.rfft(x, 6))
torch.compile(function, fullgraph=True, backend=show)(torch.ones(4))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.strip() == "['numbagpu.fft', 'numbagpu.bit_reverse']"


@pytest.mark.gpu
def test_a_compiled_function_runs_in_our_graph_and_is_compiled_afterwards():
    counter, x = CompileCounter(), torch.ones(4, device="cuda")
    compiled = torch.compile(lambda x: ng.scale(x.sin(), 2.0), fullgraph=True, backend=counter)
    f = ng.graphed(lambda x: compiled(torch.from_dlpack(x)))
    for k in 1, 2:
        torch.testing.assert_close(f(k * x), 2 * (k * x).sin())
    compiled(x)
    assert counter.frame_count == 1
