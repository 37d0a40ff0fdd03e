"""numbagpu.reference against the definitions, since every other test trusts it."""

import inspect
import itertools

import numpy as np
import pytest
from numpy.exceptions import AxisError, ComplexWarning
from numpy.testing import assert_allclose, assert_array_equal

import numbagpu
from numbagpu import reference as ref

MATMUL = (((1,), (0,)), ((), ()))
NORMS = [None, "backward", "ortho", "forward"]


def noise(shape, dtype=np.complex128, seed=0):
    real, imag = np.random.default_rng(seed).standard_normal((2, *shape))
    return np.array(real + 1j * imag if np.dtype(dtype).kind == "c" else real, dtype)


def read_only(x):
    view = x.view()
    view.flags.writeable = False
    return view


def self_overlapping(x):
    return np.lib.stride_tricks.as_strided(x, strides=(0,) * x.ndim)


# The same interface


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(parameter.name, parameter.kind, parameter.default) for parameter in found]


def resolve(module, dotted):
    for name in dotted.split("."):
        module = getattr(module, name)
    return module


FUNCTIONS = [name for name in ref.__all__ if inspect.isfunction(getattr(ref, name))]
FUNCTIONS += [f"fft.{name}" for name in (*ref.fft.__all__, "Plan.execute", "Plan.close")]
FUNCTIONS += [
    f"{home}.{name}"
    for home in ("cache", "memory", "signal")
    for name in getattr(ref, home).__all__
    if name.islower()
]
FUNCTIONS += [f"Graph.{name}" for name in ("close", "keep", "launch", "update")]
FUNCTIONS += [
    f"__array_namespace_info__.{name}" for name in ("default_dtypes", "devices", "dtypes")
]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signatures_match_the_gpu_functions(name):
    assert parameters(resolve(ref, name)) == parameters(resolve(numbagpu, name))


def test_only_what_concerns_a_device_is_left_out():
    left_out = set(numbagpu.__all__) - set(ref.__all__)
    assert left_out == {"clusters", "device_pointer", "htj2k", "raw_stream", "reference"}
    assert (ref.memory.__all__, ref.cache.__all__) == (
        numbagpu.memory.__all__,
        numbagpu.cache.__all__,
    )
    assert (
        set(ref.fft.__all__)
        == set(numbagpu.fft.__all__) - {"block_fft"}
        >= {*np.fft.__all__, "Plan"}
    )


def test_exceptions_are_the_same_classes():
    names = [name for name in numbagpu.__all__ if name.endswith("Error")]
    assert [getattr(ref, name) for name in names] == [getattr(numbagpu, name) for name in names]


def test_a_script_runs_whatever_its_streams_are():
    stream = object()
    assert ref.is_available()
    with ref.stream(stream):
        x = ref.fill(ref.empty(4, np.float32, stream=stream), 2, stream=stream)
        spectrum = ref.fft.rfft(ref.scale(x, 0.5, stream=stream), stream=stream)
    ref.synchronize(stream)
    assert ref.to_host(spectrum, stream=stream).tolist() == [4, 0, 0]


# Creation and transfers


def test_transfers_copy_and_so_does_asarray_of_host_data():
    host = np.arange(6).reshape(2, 3)
    for transfer in (ref.to_device, ref.to_host):
        assert_array_equal(transfer(host), host, strict=True)
        assert not np.shares_memory(transfer(host), host)
    assert ref.asarray(x := ref.asarray(host)) is x
    assert not np.shares_memory(x, host)
    out = np.zeros((3, 2), host.dtype).T
    assert ref.to_host(host, out=out) is out
    assert_array_equal(out, host)


def test_transfers_convert_byte_order_and_precision_but_drop_nothing():
    assert_array_equal(ref.to_device(np.array([1, 2], ">u2")), np.uint16([1, 2]), strict=True)
    assert ref.to_host(np.float32([0.5]), out=np.empty(1)).tolist() == [0.5]
    with pytest.raises(TypeError, match="mask"):
        ref.to_device(np.ma.masked_equal([1, 2], 1))
    with pytest.raises(TypeError):
        ref.to_host(np.float32([0.5]), out=np.empty(1, int))
    with pytest.raises(ValueError, match="shape"):
        ref.to_host(np.float32([0.5]), out=np.empty(2))


def test_creation_follows_the_order():
    assert ref.empty((2, 3), np.int16).strides == (6, 2)
    assert ref.zeros((2, 3), np.int16, order="F").strides == (2, 4)
    assert ref.zeros(3, bool).tolist() == [False] * 3


@pytest.mark.parametrize("dtype", [object, "U3", "M8[s]", "i4,f4"])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(TypeError, match="not supported"):
        ref.empty(3, dtype)
    with pytest.raises(TypeError, match="not supported"):
        ref.to_device(np.zeros(3, dtype))


def test_device_arrays_are_not_downloaded_in_secret():
    class OnDevice:
        __cuda_array_interface__ = None

    with pytest.raises(TypeError, match="to_host"):
        ref.copy(OnDevice())


WRITERS = {
    "fill": lambda x, out: ref.fill(out, 1),
    "scale": lambda x, out: ref.scale(x, 2, out=out),
    "copy": lambda x, out: ref.copy(x, out=out),
    "bit_reverse": lambda x, out: ref.bit_reverse(x, out=out),
    "fft": lambda x, out: ref.fft.fft(x, out=out),
    "fftshift": lambda x, out: ref.fft.fftshift(x, out=out),
    "dot_general": lambda x, out: ref.dot_general(x, x, MATMUL, out=out),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(("spoil", "why"), [(read_only, "read-only"), (self_overlapping, "itself")])
def test_an_unusable_out_is_refused_and_untouched(name, spoil, why):
    out = np.zeros((4, 4), complex)
    with pytest.raises(ValueError, match=why):
        WRITERS[name](noise((4, 4)), spoil(out))
    assert not out.any()


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("shift", [0, 1, 5])
def test_out_may_overlap_the_input(name, shift):
    memory = noise((21,))
    x, out = memory[:16].reshape(4, 4), memory[shift : shift + 16].reshape(4, 4)
    expected = WRITERS[name](x.copy(), np.empty_like(x))
    assert WRITERS[name](x, out) is out
    assert_allclose(out, expected)


# Fill, scale, copy and bit reversal


def test_fill_converts_its_value_and_keeps_to_the_view():
    x = np.full(5, -1, np.int8)
    ref.fill(x[::2], 2.9)
    assert x.tolist() == [2, -1, 2, -1, 2]
    with pytest.raises(OverflowError):
        ref.fill(x, 300)


@pytest.mark.parametrize(
    ("dtype", "alpha", "result"),
    [
        (np.float32, 0.5, np.float32),
        (np.float32, np.float64(0.5), np.float64),
        (np.float32, 2j, np.complex64),
        (np.int8, 3, np.int8),
        (np.int8, 0.5, np.float64),
        (np.bool_, 3, np.int64),
    ],
)
def test_scale_promotes_as_numpy_2(dtype, alpha, result):
    x = np.arange(4).astype(dtype)
    scaled = ref.scale(x, alpha)
    assert scaled.dtype == result
    assert scaled.tolist() == [value * alpha for value in x.tolist()]


def test_scale_refuses_what_does_not_fit():
    x = np.ones(3, np.int8)
    with pytest.raises(OverflowError):
        ref.scale(x, 1000)
    with pytest.raises(TypeError):
        ref.scale(x, 0.5, out=x)
    with pytest.raises(TypeError, match="alpha"):
        ref.scale(x, x)
    with pytest.raises(ValueError, match="broadcast"):
        ref.scale(x, 2, out=np.empty(4, np.int8))


def test_scale_overflows_quietly():
    assert ref.scale(np.float16([60000]), 2).tolist() == [np.inf]


def test_copy_broadcasts_and_casts():
    out = np.empty((2, 2), np.int16)
    assert ref.copy(np.array([1.9, -1.9]), out=out).tolist() == [[1, -1], [1, -1]]
    with pytest.warns(ComplexWarning):
        assert ref.copy(np.array(3 + 4j), out=out).tolist() == [[3, 3], [3, 3]]


def test_results_have_the_documented_order():
    x = np.ones((2, 4), order="F")
    assert ref.copy(x).flags.c_contiguous
    assert ref.scale(x, 2).strides == ref.bit_reverse(x).strides == x.strides


def test_results_without_axes_are_arrays():
    x, vector = np.array(3.0), np.ones(3)
    dot = ref.dot_general(vector, vector, (((0,), (0,)), ((), ())))
    for result in (ref.scale(x, 1), ref.copy(x), ref.fft.fftshift(x), dot):
        assert isinstance(result, np.ndarray)
        assert result.tolist() == 3


@pytest.mark.parametrize("bits", range(8))
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_bit_reverse_reads_each_index_backwards(bits, axis):
    lines = noise((1 << bits, 2, 3))
    result = np.moveaxis(ref.bit_reverse(np.moveaxis(lines, 0, axis), axis), axis, 0)
    for index, line in enumerate(lines):
        assert_array_equal(result[int(f"{index:0{bits}b}"[::-1], 2)], line)


def test_bit_reverse_errors():
    x = np.zeros(4)
    for length in (0, 3, 1000):
        with pytest.raises(ValueError, match=f"length {length} is not a power of two"):
            ref.bit_reverse(np.zeros(length))
    with pytest.raises(AxisError):
        ref.bit_reverse(x, 1)
    with pytest.raises(ValueError, match="shape"):
        ref.bit_reverse(x, out=np.zeros((2, 4)))
    with pytest.raises(TypeError, match="dtype"):
        ref.bit_reverse(x, out=np.zeros(4, np.float32))


# Fourier transforms


def resized(x, n):
    """The last axis cut, or padded with zeros, to length n."""
    return np.pad(x[..., :n], [(0, 0)] * (x.ndim - 1) + [(0, max(n - x.shape[-1], 0))])


def by_definition(name, x, n, axis, norm):
    """One of the six 1-D transforms, as a product with the n x n DFT matrix."""
    x, half, inverse = x.swapaxes(axis, -1), n // 2 + 1, name.startswith("i")
    if name in ("irfft", "hfft"):
        x = resized(x, half)
        x = np.concatenate([x, x[..., 1 : n - half + 1][..., ::-1].conj()], axis=-1)
    angles = 2 * np.pi * np.outer(range(n), range(n)) / n
    y = resized(x, n) @ np.exp((1j if inverse else -1j) * angles)
    y /= n ** {"ortho": 0.5, "forward": int(not inverse)}.get(norm, int(inverse))
    if name in ("rfft", "ihfft"):
        y = y[..., :half]
    return (y.real if name in ("irfft", "hfft") else y).swapaxes(axis, -1)


def by_definition_nd(kind, x, s, axes, norm):
    steps = [(kind.replace("r", ""), n, axis) for n, axis in zip(s[:-1], axes, strict=False)]
    steps.insert(0 if kind == "rfft" else len(steps), (kind, s[-1], axes[-1]))
    for name, n, axis in steps:
        x = by_definition(name, x, n, axis, norm)
    return x


def input_for(name, shape):
    return noise(shape, np.float64 if name in ("rfft", "ihfft") else np.complex128)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize("norm", NORMS)
def test_1d_transforms_match_the_dft_matrix(name, norm):
    x, function = input_for(name, (5, 6)), getattr(ref.fft, name)
    for n, axis in itertools.product((1, 4, 7, 12), (0, -1)):
        expected = by_definition(name, x, n, axis, norm)
        assert_allclose(function(x, n, axis, norm), expected, atol=1e-12, strict=True)
    default_n = 10 if name in ("irfft", "hfft") else 6
    assert_allclose(function(x), by_definition(name, x, default_n, -1, None), atol=1e-12)


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("norm", NORMS)
def test_nd_transforms_and_plans_match_the_dft_matrix(kind, norm):
    x, s, axes = input_for(kind, (3, 4, 5)), (7, 2, 6), (2, 0, 1)
    expected = by_definition_nd(kind, x, s, axes, norm)
    out = np.empty_like(expected)
    assert getattr(ref.fft, f"{kind}n")(x, s, axes, norm, out) is out
    assert_allclose(out, expected, atol=1e-12)
    with ref.fft.Plan(x.shape, x.dtype, kind=kind, axes=axes, s=s, norm=norm) as plan:
        assert (plan.out_shape, plan.out_dtype) == (expected.shape, expected.dtype)
        assert_allclose(plan.execute(x), expected, atol=1e-12)

    expected = by_definition_nd(kind, x, (3, 6), (1, 2), norm)
    assert_allclose(getattr(ref.fft, f"{kind}2")(x, (3, 6), norm=norm), expected, atol=1e-12)
    plan = ref.fft.Plan(x.shape, x.dtype, kind=kind, s=(3, 6), norm=norm)
    assert_allclose(plan.execute(x), expected, atol=1e-12)


def test_single_precision_stays_single():
    spectrum = ref.fft.rfft2(noise((4, 4), np.float32))
    assert (spectrum.dtype, ref.fft.irfft2(spectrum).dtype) == (np.complex64, np.float32)


def test_a_transform_over_no_axes_is_a_copy():
    x = noise((3,))
    result = ref.fft.fftn(x, axes=())
    assert_array_equal(result, x)
    assert not np.shares_memory(result, x)


def test_transforms_check_out():
    with pytest.raises(ValueError, match="shape"):
        ref.fft.fft(noise((4,)), out=np.empty(5, complex))
    with pytest.raises(TypeError):
        ref.fft.fft(noise((4,)), out=np.empty(4, float))


def test_frequencies_and_shifts():
    frequencies = ref.fft.fftfreq(5, 0.1, np.float32)
    assert_array_equal(frequencies, np.float32([0, 2, 4, -4, -2]), strict=True)
    assert_array_equal(ref.fft.rfftfreq(4), np.array([0, 0.25, 0.5]), strict=True)
    assert ref.fft.fftshift(frequencies).tolist() == [-4, -2, 0, 2, 4]
    assert ref.fft.ifftshift(np.array([[1, 2, 3], [4, 5, 6]]), 1).tolist() == [[2, 3, 1], [5, 6, 4]]
    with pytest.raises(TypeError):
        ref.fft.fftfreq(4, dtype=int)


def test_a_plan_takes_one_shape_and_dtype_until_it_is_closed():
    with pytest.raises(ValueError, match="kind"):
        ref.fft.Plan((4,), complex, kind="dct")
    with pytest.raises(ValueError, match="norm"):
        ref.fft.Plan((4,), complex, norm="both")
    with ref.fft.Plan((4,), complex) as plan:
        assert (plan.shape, plan.dtype) == ((4,), np.complex128)
        with pytest.raises(ValueError, match="shape"):
            plan.execute(noise((5,)))
        with pytest.raises(TypeError, match="dtype"):
            plan.execute(noise((4,), np.complex64))
    plan.close()
    with pytest.raises(ValueError, match="closed"):
        plan.execute(noise((4,)))


# Contractions


@pytest.mark.parametrize(("conj_lhs", "conj_rhs"), list(itertools.product([False, True], repeat=2)))
def test_dot_general_matches_loops(conj_lhs, conj_rhs):
    lhs, rhs, out = noise((4, 3, 2, 5, 2)), noise((5, 2, 6, 4), seed=1), noise((2, 3, 2, 6), seed=2)
    expected = 0.5j * out
    for b, i, j, k, p, q in np.ndindex(2, 3, 2, 6, 5, 4):
        left, right = lhs[q, i, b, p, j], rhs[p, b, k, q]
        left, right = left.conj() if conj_lhs else left, right.conj() if conj_rhs else right
        expected[b, i, j, k] += (2 - 1j) * left * right
    numbers = (((3, 0), (0, -1)), ((2,), (1,)))
    options = {"alpha": 2 - 1j, "beta": 0.5j, "conj_lhs": conj_lhs, "conj_rhs": conj_rhs}
    assert ref.dot_general(lhs, rhs, numbers, out=out, **options) is out
    assert_allclose(out, expected, atol=1e-12)


def test_dot_general_keeps_the_dtype_and_gives_c_order():
    lhs, rhs = np.float32([[1, 2]]).T, np.float32([3, 4, 5])
    result = ref.dot_general(lhs, rhs, (((), ()), ((), ())), alpha=np.float64(2))
    assert_array_equal(result, np.float32([[[6, 8, 10]], [[12, 16, 20]]]), strict=True)
    assert result.flags.c_contiguous


def test_beta_zero_does_not_read_out():
    out = np.full((2, 2), np.nan)
    assert ref.dot_general(np.eye(2), np.eye(2), MATMUL, out=out).tolist() == [[1, 0], [0, 1]]


def test_an_empty_contraction_is_beta_times_out():
    lhs, rhs, out = np.ones((1, 0)), np.ones((0, 2)), np.array([[1.0, 2.0]])
    assert ref.dot_general(lhs, rhs, MATMUL, alpha=np.inf, beta=3, out=out).tolist() == [[3, 6]]
    assert ref.dot_general(lhs, rhs, MATMUL).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"dimension_numbers": (((2,), (0,)), ((), ()))}, AxisError, "lhs contracting: axis 2"),
        ({"dimension_numbers": (((1, -1), (0, 1)), ((), ()))}, ValueError, "axis 1 is repeated"),
        ({"dimension_numbers": (((1,), (0,)), ((0,), (0,)))}, ValueError, "rhs axis 0 is both"),
        ({"dimension_numbers": (((1,), ()), ((), ()))}, ValueError, "1 contracting axes"),
        ({"dimension_numbers": (((1,), (0,)), ((0,), (1,)))}, ValueError, "batch axes have"),
        ({"rhs": np.ones((5, 4))}, ValueError, "contracting axes have"),
        ({"rhs": np.ones((3, 4), np.float32)}, TypeError, "float32"),
        ({"lhs": np.ones((2, 3), int), "rhs": np.ones((3, 4), int)}, TypeError, "int64"),
        ({"out": np.ones((4, 2))}, ValueError, "shape"),
        ({"out": np.ones((2, 4), np.float32)}, TypeError, "dtype"),
        ({"alpha": 1j}, TypeError, "alpha is a complex"),
        ({"beta": 1}, ValueError, "needs out"),
        ({"precision": "tf32"}, ValueError, "precision"),
    ],
)
def test_dot_general_errors(change, error, message):
    valid = {"lhs": np.ones((2, 3)), "rhs": np.ones((3, 4)), "dimension_numbers": MATMUL}
    with pytest.raises(error, match=message):
        ref.dot_general(**valid | change)
