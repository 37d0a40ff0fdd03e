"""Special values, and what counts as NumPy's answer for each elementwise function."""

import functools
import importlib.util
import itertools
import math

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.ops.namespace import ufuncs
from tests.helpers import DTYPES, error_of

if importlib.util.find_spec("ml_dtypes"):
    import ml_dtypes

    ALL_DTYPES, finfo = [*DTYPES, "bfloat16"], ml_dtypes.finfo
else:
    ALL_DTYPES, finfo = DTYPES, np.finfo

NAMES = [name for name in ufuncs.__all__ if name not in ("clip", "where")]
BINARY = [name for name in NAMES if getattr(getattr(np, name), "nin", 1) == 2]
COMPARISONS = ["equal", "greater", "greater_equal", "less", "less_equal", "not_equal"]
UNARY = [name for name in NAMES if name not in BINARY]

# CUDA documents up to 4 ulp for a real function, and a complex one is made of several.
_ULPS = {"f": 8, "c": 16}
_ROUNDED = {
    *("acos", "acosh", "angle", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "exp"),
    *("expm1", "hypot", "log", "log10", "log1p", "log2", "logaddexp", "pow", "sin", "sinh", "tan"),
    "tanh",
}
_PRODUCTS = {"divide", "multiply", "pow", "square"}  # Their parts may cancel, and may be fused.
_ROUNDED_IF_COMPLEX = {"abs", "reciprocal", "sign", "sqrt", *_PRODUCTS}


def special_values(dtype, few=False):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high, bits = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), 8 * dtype.itemsize
        sizes = [0, 1, 2, 3, 7, bits - 1, bits, bits + 1, 100, 2**53 + 1, high // 2 + 1, high - 1]
        values = {low, high, *sizes, *(-n for n in sizes)}
        return np.array(sorted(n for n in values if low <= n <= high), dtype)
    limits = finfo(dtype)
    eps, tiny, top = float(limits.eps), float(limits.tiny), float(limits.max)
    sizes = [0, tiny * eps, 0.5, 1, 2, 3, 7.3, top, math.inf]
    if not (few and dtype.kind == "c"):
        sizes += [tiny, tiny**0.5 / 9, eps / 3, 1e-3, 0.6, 0.8, 1 - eps / 2, 1 + eps, 1.5, 2.5]
        sizes += [math.pi / 2, math.pi, 19, 21, 99, 100, 2 / eps, top**0.5 * 2, top / 3]
        sizes += [math.log(top) + 0.2, math.log(top) * 2.1]
    parts = np.array([*sizes, *(-float(x) for x in sizes), math.nan], limits.dtype)
    if dtype.kind != "c":
        return parts
    return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()


def all_pairs(a, b):
    """Dense, so that they take the same kernels as other operands."""
    return [x.ravel() for x in np.meshgrid(special_values(a, True), special_values(b, True))]


def _is_bfloat(x):
    return getattr(getattr(x, "dtype", None), "name", "") == "bfloat16"


def _by_numpy(name, *operands):
    """bfloat16 promotes as float16 does, and is computed in float32."""
    function = getattr(np, name)
    if not any(map(_is_bfloat, operands)):
        return function(*operands)
    dtype = function(*(x.astype("float16") if _is_bfloat(x) else x for x in operands)).dtype
    has_half = any(getattr(x, "dtype", "") == "float16" for x in operands)
    if not has_half and dtype in ("float16", "bool"):
        if not any(
            np.asarray(x).itemsize > 1 and not _is_bfloat(x)
            for x in operands
            if hasattr(x, "dtype")
        ):
            operands = [
                np.asarray(x, "bfloat16") if type(x) in (int, float) else x for x in operands
            ]
        if name == "nextafter":
            return function(*(np.asarray(x, "bfloat16") for x in operands))
    result = function(*(x.astype("float32") if _is_bfloat(x) else x for x in operands))
    return result.astype("bfloat16") if dtype == "float16" and not has_half else result


def expected_of(name, *operands):
    """NumPy's result, but for the few places where we knowingly differ."""
    x, kind = operands[0], np.asarray(operands[0]).dtype.kind
    if name in ("ceil", "floor", "round", "trunc") and kind in "biu":  # As the Array API says.
        return x
    if name.startswith("logical_"):  # Here and next, NumPy overflows on a huge Python integer.
        operands = [bool(n) if type(n) is int else n for n in operands]
    if name in COMPARISONS and any(type(n) is int for n in operands):
        operands = [n.astype(int) if np.asarray(n).dtype == bool else n for n in operands]
    if name == "pow" and isinstance(b := operands[1], np.ndarray) and b.dtype.kind == "i":
        result = _by_numpy(name, x, np.where(b < 0, b & 1, b))
        if result.dtype.kind == "i":  # NumPy raises, which would make us wait for the device.
            return np.where((b < 0) & (np.abs(np.asarray(x, float)) != 1), 0, result)
    result = _by_numpy(name, *operands)
    if name == "reciprocal" and kind in "biu":  # NumPy converts an infinity, which is undefined.
        return np.where(x == 0, 0, result)
    if kind == "c" and name in ("expm1", "log1p", "sign"):
        return _more_exactly(name, x, result)
    return result


def _more_exactly(name, z, result):
    """NumPy's own formulas for these lose digits, or overflow early."""
    wide = z.astype(np.clongdouble)
    if name == "sign":
        sizes = np.maximum(abs(wide.real), abs(wide.imag))
        shift = -np.frexp(sizes)[1]
        wide.real, wide.imag = np.ldexp(wide.real, shift), np.ldexp(wide.imag, shift)
        return np.where(np.isfinite(z), np.sign(wide), result).astype(z.dtype)
    if name == "expm1":
        far = np.exp(wide)
        far.real -= 1
        return np.where((abs(z.real) < 1) & np.isfinite(z), result, far).astype(z.dtype)
    x, y = wide.real.copy(), wide.imag.copy()
    wide.real += 1
    exact = np.log(wide)
    exact.real = np.where(abs(z) < 0.5, np.log1p(2 * x + x * x + y * y) / 2, exact.real)
    return exact.astype(z.dtype)


def _tolerances(name, operands, expected):
    """For the real and the imaginary part. They are infinite where anything goes."""
    is_complex = any(np.iscomplexobj(x) for x in operands)
    if name not in _ROUNDED and not (is_complex and name in _ROUNDED_IF_COMPLEX):
        return 0, 0
    limits, wide = finfo(expected.dtype), expected.astype(complex)
    ulps = 1 if limits.bits == 16 else _ULPS["c" if is_complex else "f"]
    sizes, given = (
        [abs(wide.real), abs(wide.imag)],
        [np.asarray(x).astype(complex) for x in operands],
    )
    if name == "logaddexp":
        sizes[0] = sizes[0] + (abs(np.maximum(given[0].real, given[1].real)) < 1)
    elif is_complex and name in ("expm1", "log1p"):  # The real part is a difference.
        sizes[0] = sizes[0] + np.nan_to_num(np.minimum(abs(given[0].real), 1))
    elif is_complex and name in _PRODUCTS:
        size = np.fmax(*sizes)
        if name == "pow":  # The error of the logarithm is multiplied by the exponent.
            growth = np.nan_to_num(abs(given[1]) * (1 + abs(np.log(given[0]))), posinf=0)
            size = size * (1 + growth)
        sizes = [size, size]
    found = [
        ulps * float(limits.eps) * (np.nan_to_num(x, posinf=0) + float(limits.tiny)) for x in sizes
    ]
    if is_complex and name in _PRODUCTS:
        # Whether a product overflows before it is added depends on whether the two are fused.
        is_extreme = np.zeros(expected.shape, bool)
        for part in (abs(part) for x in given for part in (x.real, x.imag)):
            is_extreme |= np.isfinite(part) & (part > float(limits.max) ** 0.5 / 2)
            is_extreme |= (part > 0) & (part < float(limits.tiny) ** 0.5)
        if name == "pow":
            is_extreme |= growth > math.log(limits.max)
        found = [np.where(is_extreme, np.inf, x) for x in found]
    return found


def _has_free_zeros(name, operands, expected):
    """Where neither C nor NumPy fixes the sign of a zero or an infinity."""
    if name in ("maximum", "minimum", "clip"):
        return True
    if name == "nextafter":
        return np.asarray(operands[0], float) == np.asarray(operands[1], float)
    if expected.dtype.kind != "c" or name not in _ROUNDED | _ROUNDED_IF_COMPLEX:
        return False
    is_free = np.isnan(expected) | np.isnan(np.asarray(operands[0], complex)) | (name == "pow")
    if name in ("exp", "expm1", "tanh", "tan"):
        is_free |= np.isinf(operands[0].real) & np.isinf(operands[0].imag)
    return is_free


def _title(name, operands):
    return f"{name} of {[x.dtype.name if np.ndim(x) else x for x in operands]}"


def assert_agrees(name, operands, actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), _title(name, operands)
    if not expected.size:
        return
    if expected.dtype.kind in "biu":
        wrong = actual != expected
    else:
        wrong, is_free = np.zeros(expected.shape, bool), _has_free_zeros(name, operands, expected)
        tolerances, top = _tolerances(name, operands, expected), float(finfo(expected.dtype).max)
        for part, tolerance in zip((np.real, np.imag), tolerances, strict=True):
            a, b = part(actual.astype(complex)), part(expected.astype(complex))
            is_same = (a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b)
            is_same |= is_free & ((a == 0) & (b == 0) | np.isnan(expected) & (abs(a) == abs(b)))
            is_near = (a != b) & (abs(a.clip(-top, top) - b.clip(-top, top)) <= tolerance)
            wrong |= ~(is_same | is_near & (tolerance > 0) | np.isinf(tolerance))
    if wrong.any():
        columns = [np.broadcast_to(x, wrong.shape)[wrong] for x in (*operands, actual, expected)]
        rows = [" ".join(map(str, row)) for row in zip(*columns, strict=True)]
        shown = "\n".join(rows[:: -(-len(rows) // 6)])
        pytest.fail(
            f"{_title(name, operands)}: {len(rows)} are wrong. Operands, ours, NumPy's:\n{shown}"
        )


def uploaded(operands):
    return [ng.to_device(x) if isinstance(x, np.ndarray) else x for x in operands]


@np.errstate(all="ignore")
def check(names, *cases):
    """Each case is a tuple of operands. One fused call computes all that NumPy does not refuse."""
    given, calls = list(map(uploaded, cases)), []
    for (k, operands), name in itertools.product(enumerate(cases), names):
        if error := error_of(functools.partial(expected_of, name, *operands)):
            ours = error_of(functools.partial(getattr(ng, name), *given[k]))
            assert ours is error, _title(name, operands)
        else:
            calls.append((name, k))

    def compute(given):
        return [getattr(ng, name)(*given[k]) for name, k in calls]

    is_fused = len(calls) > 1 and all(np.size(x) for x in cases[0])
    for (name, k), result in zip(
        calls, (ng.fuse(compute) if is_fused else compute)(given), strict=True
    ):
        assert_agrees(name, cases[k], ng.to_host(result), expected_of(name, *cases[k]))
