"""Each operation's shape rule and adjoint, against the reference. None of this needs a device."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode

from numbagpu import reference
from numbagpu.integrations.pytorch.operations import OPERATIONS, as_text

quick = settings(max_examples=max(settings().max_examples, 40))
dtypes = st.sampled_from([torch.float64, torch.complex128])
extents = st.integers(1, 5)
shapes = st.lists(extents, min_size=1, max_size=3)
norms = st.sampled_from([None, "ortho", "forward"])
alphas = st.sampled_from([1, -2.5, 1 + 2j])


def apply(name, operands, *options):
    hosts = [x.resolve_conj().numpy() for x in operands]
    return torch.from_numpy(np.array(OPERATIONS[name].call(reference, hosts, *options)))


def inner(a, b):
    return (a.conj() * b).sum().real.item()


def check(name, forms, *options):
    """For a map A that is linear over the reals, <g, A x> is <A* g, x> whatever g and x are."""
    generator = torch.Generator().manual_seed(0)
    operands = [torch.randn(shape, dtype=dtype, generator=generator) for shape, dtype in forms]
    result = apply(name, operands, *options)
    with FakeTensorMode():
        fakes = [torch.empty(shape, dtype=dtype) for shape, dtype in forms]
        fake = getattr(torch.ops.numbagpu, name)(fakes, *options)
    assert (fake.shape, fake.dtype, fake.is_contiguous()) == (result.shape, result.dtype, True)
    gradient = torch.randn(result.shape, dtype=result.dtype, generator=generator)
    for number, x in enumerate(operands):
        found = OPERATIONS[name].gradient(apply, number, gradient, operands, options)
        assert (found.shape, found.dtype) == (x.shape, x.dtype)
        assert inner(found, x) == pytest.approx(inner(gradient, result), abs=1e-9)


def some_axes(data, shape, **options):
    axis = st.integers(-len(shape), len(shape) - 1)
    return data.draw(st.lists(axis, min_size=1, max_size=3, **options))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@quick
@given(data=st.data(), shape=shapes, norm=norms)
def test_fourier_transforms(name, data, shape, norm):
    axes = some_axes(data, shape)[: 1 if "h" in name else None]
    s = [data.draw(st.integers(1, 6)) for _ in axes]
    dtype = torch.float64 if name in ("rfft", "ihfft") else data.draw(dtypes)
    check("fft", [(shape, dtype)], name, s, axes, norm)


@pytest.mark.parametrize("kind", ["dct", "dst"])
@pytest.mark.parametrize("type", [1, 2, 3, 4])
@quick
@given(data=st.data(), shape=shapes, norm=norms, inverse=st.booleans(), dtype=dtypes)
def test_cosine_and_sine_transforms(kind, type, data, shape, norm, inverse, dtype):
    axes = some_axes(data, shape, unique_by=lambda axis: axis % len(shape))
    s = [data.draw(st.integers(2, 6)) for _ in axes]
    orthogonalize = data.draw(st.sampled_from([None, False, True]))
    check("dct", [(shape, dtype)], kind, inverse, type, s, axes, norm, orthogonalize)


@given(shapes, st.sampled_from([0.0, 0.3]), st.sampled_from([0.0, -0.2]), st.booleans())
def test_hankel_transforms(shape, offset, bias, inverse):
    check("fht", [(shape, torch.float64)], 0.4, 0.5, offset, bias, inverse)


@quick
@given(data=st.data(), shape=shapes, n=extents, dtype=dtypes, response_dtype=dtypes)
def test_spectral_filter(data, shape, n, dtype, response_dtype):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    bins = data.draw(st.sampled_from([n if dtype.is_complex else n // 2 + 1, 1]))
    whole = [data.draw(st.sampled_from([m, 1] if m > 1 else [1, 2])) for m in shape]
    whole[axis] = bins
    response = data.draw(st.sampled_from([[bins], whole, [2, *whole], []]))
    check("spectral_filter", [(shape, dtype), (response, response_dtype)], axis, n)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@quick
@given(data=st.data(), a=shapes, correlates=st.booleans())
def test_convolutions(mode, data, a, correlates):
    axes = some_axes(data, a, unique_by=lambda axis: axis % len(a))
    convolved = {axis % len(a) for axis in axes}
    b = [
        data.draw(st.integers(1, m if mode == "valid" else 6))
        if axis in convolved
        else data.draw(st.sampled_from([m, 1]))
        for axis, m in enumerate(a)
    ]
    forms = [(shape, data.draw(dtypes)) for shape in data.draw(st.permutations([a, b]))]
    check("convolve", forms, mode, axes, correlates)


@settings(max_examples=max(settings().max_examples, 150))
@given(data=st.data(), alpha=alphas)
def test_einsum(data, alpha):
    sizes = {label: data.draw(st.integers(1, 3)) for label in "ijk"}
    terms = data.draw(st.lists(st.text("ijk", max_size=3), min_size=1, max_size=3))
    forms = []
    for term in terms:
        own = {label: data.draw(st.sampled_from([n, n, 1])) for label, n in sizes.items()}
        forms.append(([own[label] for label in term], data.draw(dtypes)))
    labels = data.draw(st.permutations(sorted({*"".join(terms)})))
    output = "".join(labels[: data.draw(st.integers(0, len(labels)))])
    conj = sorted(data.draw(st.sets(st.integers(0, len(terms) - 1))))
    alpha = alpha if any(dtype.is_complex for _, dtype in forms) else alpha.real
    check("einsum", forms, as_text(f"{','.join(terms)}->{output}"), None, alpha, conj, None, "")


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("matmul", [(3,), (3,)], (None, False)),
        ("matmul", [(2, 1, 4, 3), (5, 3, 2)], (None, False)),
        ("matmul", [(3,), (2, 3, 4)], (None, False)),
        ("tensordot", [(2, 3, 4), (4, 5, 2)], ([0, 2], [2, 0], None, False)),
        ("dot_general", [(2, 3, 4), (4, 2, 5)], ([2], [0], [0], [1], 2 - 1j, True, False, None)),
        ("einsum", [(2, 3, 4), (2,)], (as_text("i...,i->i"), None, 1, [], None, "")),
        ("einsum", [(0, 3), (3,)], (as_text("ij,j->j"), None, 1, [], None, "")),
        ("scale", [(2, 3)], (2 - 1j,)),
        ("copy", [(2, 3)], ()),
        ("fftshift", [(3, 5)], ([1], False)),
        ("fftshift", [(3, 5)], (None, True)),
        ("bit_reverse", [(8, 3)], (0,)),
        ("convolve", [(), ()], ("full", None, True)),
    ],
)
def test_the_other_operations(name, shapes, options):
    check(name, [(shape, torch.complex128) for shape in shapes], *options)


def test_every_operation_is_an_operator_that_changes_nothing():
    for name in OPERATIONS:
        schema = getattr(torch.ops.numbagpu, name).default._schema
        assert not schema.is_mutable
        assert str(schema).startswith(f"numbagpu::{name}(Tensor[] operands")
