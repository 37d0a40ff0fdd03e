"""Runs calls of host FFT and signal functions on the device, by uploading and downloading."""

import ctypes
import functools
import inspect
import warnings

import numpy as np
import pytest
import scipy.fft
from numpy.lib.array_utils import byte_bounds

import numbagpu as ng
from tests.helpers import Described, address


class Span:
    """A device copy of the memory under some arrays, so that strides and overlaps are kept."""

    def __init__(self, arrays):
        bounds = [byte_bounds(x) for x in arrays]
        self.low = min(low for low, _ in bounds)
        self.before = ctypes.string_at(self.low, max(high for _, high in bounds) - self.low)
        self.buffer = ng.to_device(np.frombuffer(self.before, np.uint8))

    def view(self, x):
        return ng.asarray(
            Described(self.buffer, address(x) - self.low, x.shape, x.strides, x.dtype)
        )

    def download(self):
        after = ng.to_host(self.buffer).tobytes()
        if after != self.before:
            ctypes.memmove(self.low, after, len(after))


def _as_array(x):
    x = np.asarray(x)
    if x.dtype.char in "gG":
        pytest.skip("long double: a GPU has none")
    if x.dtype.kind == "O":
        pytest.skip("objects: a GPU has none")
    return x.astype(x.dtype.newbyteorder("="), copy=False)


def _upload(arrays):
    """The arrays on the device, and the spans that hold them."""
    if len(arrays) == 2 and np.may_share_memory(*arrays):
        span = Span(arrays)
        return [span.view(x) for x in arrays], [span]
    spans = [Span([x]) if x.size else None for x in arrays]
    views = [s.view(x) if s else ng.to_device(x) for s, x in zip(spans, arrays, strict=True)]
    return views, list(filter(None, spans))


def on_device(ours, theirs, x, *args, **kwargs):
    """The result of ``ours``. ``theirs`` only lends its wording to an error of the same class."""
    out = kwargs.get("out")
    has_out = isinstance(out, np.ndarray)
    views, spans = _upload([_as_array(x), *[out] * has_out])
    try:
        result = ours(views[0], *args, **kwargs | ({"out": views[1]} if has_out else {}))
    except (IndexError, TypeError, ValueError) as error:
        _reword(error, lambda: theirs(x, *args, **kwargs))
        raise
    for span in spans:
        span.download()
    return out if has_out and result is views[1] else ng.to_host(result)


def _reword(error, call):
    try:
        call()
    except Exception as expected:
        public = next(kind for kind in type(expected).__mro__ if "._" not in kind.__module__)
        assert isinstance(error, public), f"{error!r} instead of {expected!r}"
        raise


def from_numpy(name):
    """A replacement for a function of numpy.fft that takes an array."""
    ours, theirs = getattr(ng.fft, name), getattr(np.fft, name)

    @functools.wraps(theirs)
    def adapted(*args, **kwargs):
        if kwargs.get("s") is None:  # Only s is deprecated, and threads cannot catch warnings.
            return on_device(ours, theirs, *args, **kwargs)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = on_device(ours, theirs, *args, **kwargs)
        if any(w.category is DeprecationWarning and "`s`" in str(w.message) for w in caught):
            theirs(*args, **kwargs | {"out": None})  # For the same warning in NumPy's words.
        return result

    return adapted


def frequencies(name):
    def adapted(n, d=1.0, *, xp=None, device=None):
        return ng.to_host(getattr(ng.fft, name)(n, d))

    return adapted


def from_scipy_signal(theirs):
    """A replacement for a function of scipy.signal. Windows and times stay on the host."""
    ours, signature = getattr(ng.signal, theirs.__name__), inspect.signature(theirs)

    @functools.wraps(theirs)
    def adapted(*args, **kwargs):
        given = signature.bind(*args, **kwargs).arguments
        signals = given.keys() & {"x", "y", "Zxx"}
        uploads = {id(given[key]): _upload([_as_array(given[key])])[0][0] for key in signals}
        changes = {key: uploads[id(given[key])] for key in signals}  # csd asks whether y is x.
        if callable(detrend := given.get("detrend")):
            changes["detrend"] = lambda frames: ng.to_device(detrend(ng.to_host(frames)))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                result = ours(**given | changes)
            except (IndexError, TypeError, ValueError) as error:
                _reword(error, lambda: theirs(*args, **kwargs))
                raise
        if any(warning.category is UserWarning for warning in caught):
            theirs(*args, **kwargs)  # For the same warning in SciPy's words.
        return tuple(map(ng.to_host, result)) if isinstance(result, tuple) else ng.to_host(result)

    return adapted


class ScipyBackend:
    """Hands SciPy's calls on host arrays to numbagpu's backend."""

    __ua_domain__ = "numpy.scipy.fft"

    @staticmethod
    def __ua_function__(method, args, kwargs):
        def through(backend):
            def call(*args, **kwargs):
                with scipy.fft.set_backend(backend, only=True):
                    return method(*args, **kwargs)

            return call

        return on_device(through(ng.fft), through("scipy"), *args, **kwargs)
