"""Identical host and device views over junk-filled buffers, and comparisons with NumPy."""

import contextlib
import math
import pickletools
import re
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.exceptions import AxisError, ComplexWarning

import numbagpu as ng

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]
COMPLEXES = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS, *COMPLEXES]
ONE_OF_EACH_SIZE = ["uint8", "float16", "float32", "complex64", "complex128"]

# Junk on both sides of every view. A multiple of 256 keeps the allocation's alignment.
GUARD_BYTES = 256


def on_gpu(*values):
    """A parameter set that is too slow to compile or to run without a device."""
    return pytest.param(*values, marks=pytest.mark.gpu)


def only_these_in_ci(values, chosen):
    return [value if value in chosen else on_gpu(value) for value in values]


def address(x):
    if isinstance(x, np.ndarray):
        return x.__array_interface__["data"][0]
    return x.__cuda_array_interface__["data"][0]


class Described:
    """A foreign device array: nothing but the array interface and a reference to its memory."""

    def __init__(self, owner, offset, shape, strides, dtype, readonly=False):
        self.owner = owner
        interface = owner.__cuda_array_interface__
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": tuple(shape),
            "strides": strides,
            "typestr": np.dtype(dtype).str,
            "data": (interface["data"][0] + offset if math.prod(shape) else 0, readonly),
            "stream": interface.get("stream"),
        }


@dataclass(frozen=True)
class Layout:
    """Where the elements of a view lie in a buffer."""

    shape: tuple
    dtype: object
    order: tuple | None = None  # the axes from slowest to fastest
    steps: tuple | None = None  # negative reverses an axis, and 0 broadcasts it
    padding: int = 0  # unused elements at the end of each axis
    gap: int = 0  # unused bytes after each element
    offset: int = 0  # bytes past an aligned address
    foreign: bool = False  # made through the array interface, not by Array's own methods

    def __post_init__(self):
        rank = len(self.shape)
        object.__setattr__(self, "dtype", np.dtype(self.dtype))
        object.__setattr__(self, "order", self.order or tuple(range(rank)))
        object.__setattr__(self, "steps", self.steps or (1,) * rank)

    @property
    def parent_shape(self):
        """The shape of the C-ordered array that the view is cut from."""
        return tuple(self._span(axis) + self.padding for axis in self.order)

    @property
    def nbytes(self):
        return math.prod(self.parent_shape) * (self.dtype.itemsize + self.gap)

    def _span(self, axis):
        return self.shape[axis] * abs(self.steps[axis]) if self.steps[axis] else 1

    def cut(self, parent):
        """The view of a host or device parent, with length 1 along the broadcast axes."""
        axes = range(len(self.shape))
        x = parent.transpose([self.order.index(axis) for axis in axes])
        x = x[(*(slice(self._span(axis)) for axis in axes), ...)]
        return x[(*(slice(None, None, step or 1) for step in self.steps), ...)]

    def host_view(self, buffer):
        start = GUARD_BYTES + self.offset
        cells = buffer[start : start + self.nbytes]
        cells = cells.reshape(*self.parent_shape, self.dtype.itemsize + self.gap)
        return self.cut(cells[..., : self.dtype.itemsize].view(self.dtype)[..., 0])

    def device_view(self, buffer):
        start = GUARD_BYTES + self.offset
        flat = buffer[start : start + self.nbytes].view(self.dtype)
        return self.cut(flat.reshape(self.parent_shape))


class Mirror:
    """One view, as `host` and as `device`, of two buffers that start with the same bytes."""

    def __init__(self, host, device, host_buffer, device_buffer):
        self.host, self.device = host, device
        self.host_buffer, self.device_buffer = host_buffer, device_buffer

    @property
    def offset(self):
        return address(self.host) - address(self.host_buffer) if self.host.size else 0

    def apply(self, make_view):
        views = make_view(self.host), make_view(self.device)
        return Mirror(*views, self.host_buffer, self.device_buffer)

    def described(self, readonly=False):
        host = self.host
        return Described(
            self.device_buffer, self.offset, host.shape, host.strides, host.dtype, readonly
        )

    def assert_untouched(self):
        assert_same_bytes(ng.to_host(self.device_buffer), self.host_buffer)

    def written(self):
        """The view's values on the device, once all the bytes around them are seen to be intact."""
        after, expected = ng.to_host(self.device_buffer), self.host_buffer.copy()
        items = self._raw_items(after)
        self._raw_items(expected)[...] = items
        assert_same_bytes(after, expected)
        return items.copy().view(self.host.dtype)

    def _raw_items(self, buffer):
        host = self.host
        return np.ndarray(host.shape, f"V{host.itemsize}", buffer, self.offset, host.strides)


def mirrors(layouts, contents):
    """Views that share one buffer. Where they overlap, the later contents win."""
    nbytes = max(layout.offset + layout.nbytes for layout in layouts) + 2 * GUARD_BYTES
    host_buffer = np.frombuffer(np.random.default_rng(nbytes).bytes(nbytes), np.uint8).copy()
    for layout, content in zip(layouts, contents, strict=True):
        view = layout.host_view(host_buffer)
        view[...] = content(view.shape, view.dtype) if callable(content) else content
    device_buffer = ng.to_device(host_buffer)
    return [_pair_up(layout, host_buffer, device_buffer) for layout in layouts]


def _pair_up(layout, host_buffer, device_buffer):
    host = layout.host_view(host_buffer)
    if 0 in layout.steps:
        host = np.broadcast_to(host, layout.shape)
    result = Mirror(host, None, host_buffer, device_buffer)
    if layout.foreign or layout.gap or 0 in layout.steps:
        result.device = ng.asarray(result.described())
    else:
        result.device = layout.device_view(device_buffer)
    return result


def mirror(layout, content=None):
    """A view in a buffer of its own. `content` is an array, or a function like `noise()`."""
    return mirrors([layout], [noise() if content is None else content])[0]


def noise(seed=0):
    """Makes finite values: integers over their whole range, and floats of about unit size."""

    def make(shape, dtype):
        rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(rng.random(shape) < 0.5)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        values = rng.standard_normal(shape)
        if dtype.kind == "c":
            values = values + 1j * rng.standard_normal(shape)
        return np.asarray(values, dtype)

    return make


def bits(seed=0):
    """Makes arbitrary bit patterns, among them NaNs with payloads and subnormal numbers."""

    def make(shape, dtype):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return noise(seed)(shape, dtype)
        raw = np.random.default_rng(seed).bytes(math.prod(shape) * dtype.itemsize)
        return np.frombuffer(raw, dtype).reshape(shape).copy()

    return make


def random_array(shape, dtype, seed=0):
    return noise(seed)(shape, dtype)


def widen(x):
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def assert_same_bytes(actual, expected):
    if not np.array_equal(actual, expected):
        changed = np.flatnonzero(actual != expected)
        pytest.fail(f"{changed.size} of {actual.size} bytes changed, first at {changed[:8]}")


def assert_same_form(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)


def assert_identical(actual, expected):
    """Equal bit for bit."""
    expected = np.asarray(expected)
    assert_same_form(actual, expected)
    if actual.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(actual, expected)
        pytest.fail(f"the values are equal but their bits differ:\n{actual!r}\n{expected!r}")


def assert_equal(actual, expected):
    """Equal bit for bit, except that any NaN matches any other."""

    def canonical(x):
        x = np.array(x, order="C")
        if x.dtype.kind in "fc":
            parts = x.reshape(-1).view(x.real.dtype)
            parts[np.isnan(parts)] = np.nan
        return x

    with np.errstate(invalid="ignore"):
        assert_identical(canonical(actual), canonical(expected))


def assert_within(actual, expected, tolerance):
    """No element is further from `expected` than `tolerance`. A NaN always fails."""
    assert actual.shape == expected.shape
    wrong = ~(np.abs(widen(actual) - expected) <= tolerance)
    if wrong.any():
        at = tuple(int(i) for i in np.argwhere(wrong)[0])
        pytest.fail(
            f"{wrong.sum()} of {wrong.size} elements are wrong; at {at}: {actual[at]} instead of "
            f"{expected[at]}, with a tolerance of {np.broadcast_to(tolerance, wrong.shape)[at]}"
        )


def assert_transform(actual, name, x, **arguments):
    """`actual` is numpy.fft's `name` of x, to the precision of the coarser of the two."""
    transform = getattr(np.fft, name)
    with recorded_warnings():
        expected = transform(widen(x), **arguments)
        magnitude = np.abs(expected).max(initial=0)
        if expected.size < 16:
            # A handful of sums may all cancel, while their rounding errors do not.
            terms = np.abs(np.nan_to_num(widen(x).real))
            magnitude = max(magnitude, np.abs(transform(terms, **arguments)).max(initial=0))
    computed_in = np.result_type(x.dtype, 1j)
    eps = max(100 * float(np.finfo(computed_in).eps), float(np.finfo(actual.dtype).eps))
    assert_within(actual, expected, eps * magnitude)


def assert_same_strides(actual, expected):
    """Compares the strides that matter: those of axes longer than 1, in arrays with elements."""
    if expected.size:
        long = [axis for axis, n in enumerate(expected.shape) if n > 1]
        assert [actual.strides[a] for a in long] == [expected.strides[a] for a in long]


_ERRORS = (AxisError, IndexError, OverflowError, ZeroDivisionError, TypeError, ValueError)


def error_of(function):
    """The public class of the argument error that `function()` raises, or None."""
    try:
        function()
    except _ERRORS as error:
        return next(kind for kind in _ERRORS if isinstance(error, kind))
    return None


def assert_same_error(on_host, on_device):
    expected = error_of(on_host)
    assert expected is not None, "NumPy accepts this call"
    with pytest.raises(expected):
        on_device()


@contextlib.contextmanager
def no_copies(emulator):
    """Fails if the block launches one of our kernels or copies within the device."""

    def count():
        return sum(n for name, n in emulator.calls.items() if "Launch" in name or "DtoD" in name)

    before = count()
    yield
    assert count() == before


@contextlib.contextmanager
def recorded_warnings():
    """Yields a set that ends up with the warnings that numbagpu shares with NumPy."""
    seen = set()
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        warnings.simplefilter("always")
        yield seen
    for warning in caught:
        # Numba's dependencies may warn of deprecations of their own while a kernel compiles.
        if warning.category is ComplexWarning or (
            warning.category is DeprecationWarning
            and re.search(r"\b(s|axes)\b", str(warning.message))
        ):
            seen.add(warning.category)


def names_in_pickle(data):
    """The classes and functions that loading it would import, as "module.name"."""
    names, memo, pushed = set(), {}, []
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "GLOBAL":
            names.add(argument.replace(" ", "."))
        elif opcode.name == "STACK_GLOBAL":
            names.add(".".join(pushed[-2:]))
        if opcode.name == "MEMOIZE":
            memo[len(memo)] = pushed[-1]
        elif opcode.name != "FRAME":
            pushed.append(memo.get(argument) if opcode.name.endswith("GET") else argument)
    return names
