"""The installed NumPy's own tests of einsum, with ours in its place."""

import importlib.util
import inspect
import itertools
from pathlib import Path

import numpy as np
import pytest

import numbagpu as ng
from tests.helpers import Described, address, on_gpu

SOURCE = Path(np.__file__).parent / "_core" / "tests" / "test_einsum.py"
if not SOURCE.exists():
    pytest.skip("this NumPy was installed without its tests", allow_module_level=True)

# By a part of the case's name.
LEFT_OUT = {
    "object": "object arrays",
    "longdouble": "long double",
    "test_different_paths-g": "long double",
    "test_different_paths-G": "long double",
    "einsum_path": "host only: it tests numpy.einsum_path",
    "test_einsum_sorting_behavior": "host only: it tests numpy.einsum_path",
    "test_subscript_range": "it demands that label 52 be refused, which we accept by design",
}
# Each dtype needs kernels of its own, so the emulator has time for only some.
EACH_DTYPE = ("test_einsum_sums_", "test_different_paths")
EMULATED_DTYPES = ("paths-d", "paths-l", "paths-e")
TOO_LARGE_TO_EMULATE = ("test_einsum_broadcast",)


class Uploads:
    """Device arrays that lie in their buffers, and share them, as the host's do."""

    def __init__(self):
        self._buffers = {}

    def device(self, x):
        root = x
        while isinstance(root.base, np.ndarray):
            root = root.base
        if not (root.flags.forc and root.size):
            return ng.to_device(x)
        if id(root) not in self._buffers:
            self._buffers[id(root)] = root, ng.to_device(root.ravel("K").view(np.uint8))
        layout = (address(x) - address(root), x.shape, x.strides, x.dtype, not x.flags.writeable)
        return ng.asarray(Described(self._buffers[id(root)][1], *layout))

    def host(self, x):
        values = ng.to_host(x)
        for root, buffer in self._buffers.values():
            if x.size and 0 <= (offset := address(x) - address(buffer)) < buffer.size:
                result = np.ndarray(x.shape, x.dtype, root.ravel("K"), offset, x.strides)
                result.flags.writeable = x.flags["WRITEABLE"]
                np.testing.assert_array_equal(values, result)
                return result
        result = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes), 0, x.strides)
        result[...] = values
        return result if result.ndim else result[()]


def adapter(*arguments, out=None, optimize=False, order="K", **options):
    arguments, uploads = list(arguments) or [""], Uploads()
    count = len(arguments)
    for k in range(1, count) if isinstance(arguments[0], str) else range(0, count - 1, 2):
        x = np.asarray(arguments[k])
        if x.dtype == object and "dtype" in options:
            x = x.astype(options["dtype"])
        arguments[k] = x if x.dtype == object else uploads.device(x)
    target = uploads.device(out) if isinstance(out, np.ndarray) else out
    if optimize and out is not None:  # NumPy's optimized steps write to an out of any dtype.
        options.setdefault("casting", "unsafe")
    result = ng.einsum(*arguments, out=target, optimize=optimize, order=order, **options)
    if out is None:
        return uploads.host(result)
    out[...] = ng.to_host(result)
    return out


class NumpyWithOurEinsum:
    einsum = staticmethod(adapter)

    def __getattr__(self, name):
        return getattr(np, name)


def load():
    spec = importlib.util.spec_from_file_location("numpys_einsum_tests", SOURCE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.np = NumpyWithOurEinsum()
    return module


def functions(module):
    for name, value in vars(module).items():
        if name.startswith("Test"):
            yield from (getattr(value(), test) for test in vars(value) if test.startswith("test"))
        elif name.startswith("test"):
            yield value


def parameter_sets(function):
    choices = []
    for mark in getattr(function, "pytestmark", ()):
        if mark.name == "parametrize":
            names = [name.strip() for name in mark.args[0].split(",")]
            rows = mark.args[1] if len(names) > 1 else zip(mark.args[1])
            choices.append([dict(zip(names, row, strict=True)) for row in rows])
    for parts in itertools.product(*choices):
        yield {name: value for part in parts for name, value in part.items()}


def cases():
    for function in functions(load()):
        for parameters in parameter_sets(function):
            words = (str(getattr(value, "__name__", value)) for value in parameters.values())
            name = "-".join([function.__name__, *words])
            reason = next((why for part, why in LEFT_OUT.items() if part in name), None)
            if "np.einsum(" not in (source := inspect.getsource(function)):
                reason = reason or ("np.einsum_path(" in source and LEFT_OUT["einsum_path"])
            is_slow = name.startswith(EACH_DTYPE) and not name.endswith(EMULATED_DTYPES)
            marks = on_gpu().marks if is_slow or name in TOO_LARGE_TO_EMULATE else ()
            marks = pytest.mark.skip(reason=reason) if reason else marks
            yield pytest.param(function, parameters, id=name, marks=marks)


@pytest.mark.parametrize(("function", "parameters"), list(cases()))
def test_case(function, parameters):
    function(**{name: adapter if x is np.einsum else x for name, x in parameters.items()})
