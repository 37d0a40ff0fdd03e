"""Tensors as operands and results: their types, versions and storage."""

import weakref
from unittest import mock

import numpy as np
import pytest
import torch
from numba import cuda
from numba.cuda.dispatcher import _Kernel
from torch._subclasses import FakeTensorMode

import numbagpu as ng
from numbagpu.runtime.dispatch.frameworks import framework_of
from tests.integrations.pytorch.cases import CASES, every_case


@cuda.jit
def add(source, target):
    target[cuda.grid(1)] += source[cuda.grid(1)]


@every_case
def test_tensors_in_give_a_tensor_with_the_values_of_an_arrays_call(name, device):
    case = CASES[name]
    operands = case.operands(device, requires_grad=False)
    result, ours = case.function(*operands), case.function(*map(ng.asarray, operands))
    assert (type(result), type(ours)) == (torch.Tensor, ng.Array)
    np.testing.assert_allclose(result.cpu().numpy(), ng.to_host(ours), atol=1e-12)
    assert ng.asarray(result).strides == ours.strides


def test_the_first_array_operand_chooses_the_library(device):
    tensor, array = torch.ones(3, dtype=torch.float64, device=device), ng.to_device(np.ones(3))
    assert type(ng.matmul(tensor, array)) is torch.Tensor
    assert type(ng.matmul(array, tensor)) is ng.Array
    assert ng.einsum(",i->i", 2, tensor).tolist() == [2, 2, 2]
    assert ng.scale(tensor, 2, out=array) is array
    assert type(ng.scale(torch.nn.Parameter(tensor, requires_grad=False), 2)) is torch.Tensor
    assert ng.graphed(lambda a, b: ng.scale(b, 2))(tensor, array).tolist() == [4, 4, 4]


def test_the_circle_calls_give_tensors(device):
    host = np.arange(16, dtype="uint32").reshape(2, 8)
    words, point = torch.from_numpy(host).to(device), (1, 2, 3, 4)
    for call in (
        lambda circle, x: circle.evaluate(x, check=True),
        lambda circle, x: circle.eval_at_point(x, point, point),
    ):
        assert np.array_equal(call(ng.circle, words).cpu().numpy(), call(ng.reference.circle, host))


def launch_a_graph(x):
    with ng.Graph() as graph:
        ng.fill(x, 5)
    version = x._version
    graph.launch()
    assert x._version > version


def launch_plainly(*arguments):
    """The emulator cannot run Numba's own launch, so there Numba only prepares the arguments."""
    if torch.cuda.is_available():
        add[1, 4](*arguments)
        return
    kinds = tuple(map(add.typeof_pyval, arguments))
    with mock.patch("numba.cuda.codegen.CUDACodeLibrary._ensure_cc", return_value=(9, 0)):
        kernel, afterwards, prepared = _Kernel(add.py_func, kinds), [], []
        for kind, argument in zip(kernel.argument_types, arguments, strict=True):
            kernel._prepare_args(kind, argument, 0, afterwards, prepared)
    for step in afterwards:
        step()


WRITES = {
    "out": lambda x: ng.scale(torch.ones_like(x), 5, out=x),
    "out beside an Array": lambda x: ng.copy(ng.zeros(4, "complex64"), out=x),
    "out on a stream": lambda x: ng.scale(x, 5, out=x, stream=0),
    "fill": lambda x: ng.fill(x[:2], 5),
    "a view of it": lambda x: ng.fill(ng.asarray(x)[1:], 5),
    "an upload": lambda x: ng.to_device(np.ones(4, "complex64"), out=x),
    "overwrite_x": lambda x: ng.fft.irfft(x, overwrite_x=True),
    "layer": lambda x: ng.fft.layer(x, 0),
    "launch": lambda x: ng.launch(add, 1, 4, torch.ones_like(x), x),
    "a plain launch": lambda x: launch_plainly(ng.ones(4, "complex64"), ng.asarray(x)),
    "a hint": lambda x: launch_plainly(ng.ones(4, "complex64"), cuda.InOut(ng.asarray(x))),
    "graphed": ng.graphed(lambda x: ng.fill(x, 5)),
    "a graph": launch_a_graph,
}
READS = {
    "operand": lambda x: ng.scale(x, 5),
    "launch": lambda x: ng.launch(add, 1, 4, x, torch.ones_like(x)),
    "a plain launch": lambda x: launch_plainly(ng.asarray(x), ng.ones(4, "complex64")),
    "a hint": lambda x: launch_plainly(cuda.In(ng.asarray(x)), ng.ones(4, "complex64")),
    "graphed": ng.graphed(lambda x: ng.scale(x, 5)),
    "to_host": ng.to_host,
    "device_pointer": ng.device_pointer,
}


def saved(device):
    weights = torch.ones(4, dtype=torch.complex64, device=device, requires_grad=True)
    x = torch.full((4,), 2, dtype=torch.complex64, device=device)
    return x, weights, (weights * x).sum().real


@pytest.mark.parametrize("name", WRITES)
def test_a_write_to_a_saved_tensor_fails_the_backward_pass(name, device):
    x, _, loss = saved(device)
    WRITES[name](x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("name", READS)
def test_a_read_does_not(name, device):
    x, weights, loss = saved(device)
    READS[name](x)
    loss.backward()
    assert weights.grad.tolist() == [2] * 4


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        return cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError


def resized(x, nbytes):
    x.untyped_storage().resize_(nbytes)
    return x


WITHOUT_STORAGE = {
    "fake": lambda x: FakeTensorMode().from_tensor(x),
    "wrapper": Wrapper,
    "masked": lambda x: torch.masked.masked_tensor(x, x > 0),
    "sparse": lambda x: x.to_sparse(),
    "zero": lambda x: torch._efficientzerotensor(x.shape, device=x.device),
    "freed": lambda x: resized(x, 0),
    "a view of a freed one": lambda x: resized(torch.cat([x] * 32)[64:68], 0),
}


@pytest.mark.filterwarnings("ignore:.*prototype stage")
@pytest.mark.parametrize("name", WITHOUT_STORAGE)
def test_a_tensor_without_storage_is_refused(name, device):
    plain = torch.ones(4, device=device)
    ng.scale(plain, 2, out=ng.scale(plain, 2))  # So that its layout is known.
    x = WITHOUT_STORAGE[name](plain.clone())
    for call in ng.copy, ng.asarray, ng.to_host, lambda x: ng.copy(plain, out=x):
        with pytest.raises((TypeError, ValueError), match="storage|strides"):
            call(x)
    assert ng.copy(plain).tolist() == [1] * 4


def test_vmap_is_refused(device):
    with pytest.raises(TypeError, match="vmap"):
        torch.vmap(ng.copy)(torch.ones(2, 4, device=device))


def test_a_view_or_a_graph_of_a_tensor_that_was_freed_is_refused(device):
    x = torch.ones(4, device=device)
    view = ng.asarray(x)
    with ng.Graph() as graph:
        ng.fill(x, 2)
    resized(x, 0)
    for call in graph.launch, lambda: ng.copy(view), lambda: ng.to_host(view):
        with pytest.raises(ValueError, match="resized"):
            call()


@pytest.mark.parametrize("stream", [None, "named"])
def test_nothing_holds_a_tensor_after_the_call(stream, device, new_stream):
    x = torch.ones(4, dtype=torch.int16, device=device)
    storage = weakref.ref(x.untyped_storage())
    ng.bit_reverse(x, stream=stream and new_stream())
    del x
    assert storage() is None


@pytest.mark.xdist_group("htj2k")
def test_encoding_takes_its_memory_from_pytorch(device):
    stack = torch.arange(2 * 9 * 12, dtype=torch.int16, device=device).reshape(2, 9, 12)
    expected = ng.htj2k.encode_batch(stack.cpu().numpy().transpose(0, 2, 1), device="cpu")
    assert ng.htj2k.encode_batch(stack.transpose(1, 2)) == expected
    framework = framework_of(stack)
    with mock.patch.object(framework, "scratch", wraps=framework.scratch) as scratch:
        assert ng.htj2k.encode_batch([image.T for image in stack]) == expected
    assert scratch.called
