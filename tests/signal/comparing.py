"""Compares a call on the device with SciPy's on the same values."""

import warnings

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

import numbagpu as ng
from tests import strategies
from tests.helpers import assert_within, mirror, noise, random_array, widen

scipy_signal = pytest.importorskip("scipy.signal")
pytest.importorskip("scipy", minversion="1.17")  # Earlier ones have other warnings and dtypes.

# Each new layout compiles several kernels, which is slow on the emulator.
fewer = settings(max_examples=max(settings.default.max_examples // 3, 3))
DTYPES = ["float32", "float64", "complex64", "int16"]


class OnDevice:
    """An argument that SciPy gets on the host, and we get on the device."""

    def __init__(self, host, device=None):
        self.host, self.device = host, ng.to_device(host) if device is None else device


def signal(shape, dtype="float32", seed=0):
    return OnDevice(random_array(shape, dtype, seed))


@st.composite
def signals(draw, dtypes=DTYPES):
    """A signal in any layout, and its axis."""
    batch = draw(st.sampled_from([(), (3,), (2, 3)]))
    axis = draw(st.integers(0, len(batch)))
    shape = (*batch[:axis], draw(st.integers(12, 60)), *batch[axis:])
    layout = draw(strategies.layouts(shape, draw(st.sampled_from(dtypes))))
    return mirror(layout, noise(draw(strategies.seeds))), axis - len(shape) * draw(st.booleans())


def _outcome(function, side, arguments, options):
    def unwrapped(x):
        return getattr(x, side) if hasattr(x, "host") else x

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(
            *map(unwrapped, arguments), **{k: unwrapped(x) for k, x in options.items()}
        )
    count = sum(warning.category is UserWarning for warning in caught)
    return result if isinstance(result, tuple) else (result,), count


def assert_close(actual, expected, precision=None):
    """Within rounding of the largest item, since a transform spreads its errors evenly."""
    actual = ng.to_host(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.size:
        tolerance = 100 * np.finfo(precision or expected.dtype).eps * abs(expected).max()
        assert_within(actual, widen(expected), tolerance)


def compare(name, *arguments, precision=None, **options):
    """The same shapes, dtypes and number of warnings, and close values. Returns our results."""
    expected, due = _outcome(getattr(scipy_signal, name), "host", arguments, options)
    actual, given = _outcome(getattr(ng.signal, name), "device", arguments, options)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, precision)
    assert given == due
    return actual
