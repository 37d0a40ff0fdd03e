"""The fields M31, CM31 and QM31 as device functions, for use in any ``@cuda.jit`` kernel.

An M31 value is an integer in [0, P-1], and comes back as a uint32; ``m31_reduce`` makes one of any
word. A CM31 value ``a + b i`` is the tuple ``(a, b)``, and a QM31 value ``(a + b i) + (c + d i) u``
is ``(a, b, c, d)``, where i^2 = -1 and u^2 = 2 + i. The inverse of zero is given as zero.
"""

from __future__ import annotations

from typing import Any

from numbagpu.circle import arithmetic
from numbagpu.jit.language import device_function, types
from numbagpu.jit.straight_line import UInt32, straight_line

__all__ = [
    "butterfly",
    "cm31_add",
    "cm31_inverse",
    "cm31_mul",
    "cm31_sub",
    "inverse_butterfly",
    "m31_add",
    "m31_inverse",
    "m31_mul",
    "m31_neg",
    "m31_pow",
    "m31_reduce",
    "m31_sub",
    "qm31_add",
    "qm31_inverse",
    "qm31_mul",
    "qm31_neg",
    "qm31_scale",
    "qm31_sub",
]


@straight_line
def m31_reduce(word: UInt32) -> UInt32:
    """Reduce a 32-bit word modulo P.

    Parameters
    ----------
    word : int
        Its low 32 bits are read as unsigned, so -1 is 2^32 - 1.

    Returns
    -------
    uint32
        The residue, in [0, P - 1].

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0] = ng.circle.field.m31_reduce(2**31 + 4)
    >>> out = ng.empty(1, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [5]
    """
    return arithmetic.reduce(word)


@straight_line
def m31_add(a: UInt32, b: UInt32) -> UInt32:
    """Add two M31 values.

    Parameters
    ----------
    a, b : int
        Residues, in [0, P - 1].

    Returns
    -------
    uint32
        ``(a + b) % P``.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0] = ng.circle.field.m31_add(ng.circle.P - 1, 3)
    >>> out = ng.empty(1, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [2]
    """
    return arithmetic.add(a, b)


@straight_line
def m31_sub(a: UInt32, b: UInt32) -> UInt32:
    """Subtract one M31 value from another.

    Parameters
    ----------
    a, b : int
        Residues, in [0, P - 1].

    Returns
    -------
    uint32
        ``(a - b) % P``.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0] = ng.circle.field.m31_sub(2, 3)
    >>> out = ng.empty(1, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [2147483646]
    """
    return arithmetic.subtract(a, b)


@straight_line
def m31_mul(a: UInt32, b: UInt32) -> UInt32:
    """Multiply two M31 values.

    Parameters
    ----------
    a, b : int
        Residues, in [0, P - 1].

    Returns
    -------
    uint32
        ``a * b % P``.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0] = ng.circle.field.m31_mul(2**30, 6)
    >>> out = ng.empty(1, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [3]
    """
    return arithmetic.multiply(a, b)


@device_function
def m31_neg(a: int) -> Any:
    """Negate an M31 value.

    Parameters
    ----------
    a : int
        A residue, in [0, P - 1].

    Returns
    -------
    uint32
        ``-a % P``.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0] = ng.circle.field.m31_neg(1)
    >>> out = ng.empty(1, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [2147483646]
    """
    return m31_sub(0, a)


@device_function
def m31_pow(a: int, exponent: int) -> Any:
    """Raise an M31 value to a power.

    Parameters
    ----------
    a : int
        A residue, in [0, P - 1].
    exponent : int
        From 0 to 2^63 - 1.

    Returns
    -------
    uint32
        ``pow(a, exponent, P)``.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0] = ng.circle.field.m31_pow(2, 33)
    >>> out = ng.empty(1, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [4]
    """
    result, square, left = types.uint32(1), types.uint32(a), types.int64(exponent)
    while left > 0:
        if left & 1:
            result = m31_mul(result, square)
        square, left = m31_mul(square, square), left >> 1
    return result


@device_function
def _shift_in(a: int, bits: int, low: int) -> Any:
    """``a`` squared ``bits`` times, times ``low``."""
    for _ in range(bits):
        a = m31_mul(a, a)
    return m31_mul(a, low)


@device_function
def m31_inverse(a: int) -> Any:
    """Find the reciprocal of an M31 value, in 38 multiplications.

    Parameters
    ----------
    a : int
        A residue, in [0, P - 1].

    Returns
    -------
    uint32
        The residue whose product with ``a`` is 1, or 0 if ``a`` is 0.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0] = ng.circle.field.m31_inverse(2**30)
    >>> out = ng.empty(1, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [2]
    """
    # The exponent P - 2 is 29 ones, a zero and a one. ``ones_k`` is a^(2^k - 1).
    ones_1 = types.uint32(a)
    ones_2 = _shift_in(ones_1, 1, ones_1)
    ones_3 = _shift_in(ones_2, 1, ones_1)
    ones_5 = _shift_in(ones_3, 2, ones_2)
    ones_8 = _shift_in(ones_5, 3, ones_3)
    ones_16 = _shift_in(ones_8, 8, ones_8)
    ones_29 = _shift_in(_shift_in(ones_16, 8, ones_8), 5, ones_5)
    return _shift_in(ones_29, 2, ones_1)


@device_function
def butterfly(a: int, d: int, twiddle: int) -> Any:
    """Do one butterfly of ``evaluate``.

    Parameters
    ----------
    a, d : int
        Residues, in [0, P - 1].
    twiddle : int
        The residue w, from ``twiddles``.

    Returns
    -------
    tuple of 2 uint32
        (a + w d, a - w d), modulo P.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0], out[1] = ng.circle.field.butterfly(10, 2, 3)
    >>> out = ng.empty(2, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [16, 4]
    """
    product = m31_mul(d, twiddle)
    return m31_add(a, product), m31_sub(a, product)


@device_function
def inverse_butterfly(a: int, d: int, reciprocal: int) -> Any:
    """Do one butterfly of ``interpolate``, which gives twice what ``butterfly`` was given.

    Parameters
    ----------
    a, d : int
        Residues, in [0, P - 1].
    reciprocal : int
        The residue 1 / w, from ``twiddles`` with ``inverse=True``.

    Returns
    -------
    tuple of 2 uint32
        (a + d, (a - d) / w), modulo P.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0], out[1] = ng.circle.field.inverse_butterfly(14, 6, 2**30)
    >>> out = ng.empty(2, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [20, 4]
    """
    return m31_add(a, d), m31_mul(m31_sub(a, d), reciprocal)


@device_function
def cm31_add(a: Any, b: Any) -> Any:
    """Add two CM31 values.

    Parameters
    ----------
    a, b : tuple of 2 int
        The real and imaginary parts of each, as residues.

    Returns
    -------
    tuple of 2 uint32
        The sum.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0], out[1] = ng.circle.field.cm31_add((1, 2), (3, 4))
    >>> out = ng.empty(2, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [4, 6]
    """
    return m31_add(a[0], b[0]), m31_add(a[1], b[1])


@device_function
def cm31_sub(a: Any, b: Any) -> Any:
    """Subtract one CM31 value from another.

    Parameters
    ----------
    a, b : tuple of 2 int
        The real and imaginary parts of each, as residues.

    Returns
    -------
    tuple of 2 uint32
        The difference ``a - b``.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0], out[1] = ng.circle.field.cm31_sub((5, 7), (3, 4))
    >>> out = ng.empty(2, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [2, 3]
    """
    return m31_sub(a[0], b[0]), m31_sub(a[1], b[1])


@device_function
def cm31_mul(a: Any, b: Any) -> Any:
    """Multiply two CM31 values, which is also how two points of the circle are added.

    Parameters
    ----------
    a, b : tuple of 2 int
        The real and imaginary parts of each, as residues.

    Returns
    -------
    tuple of 2 uint32
        The product.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0], out[1] = ng.circle.field.cm31_mul((3, 1), (2, 1))
    >>> out = ng.empty(2, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [5, 5]
    """
    real = m31_sub(m31_mul(a[0], b[0]), m31_mul(a[1], b[1]))
    return real, m31_add(m31_mul(a[0], b[1]), m31_mul(a[1], b[0]))


@device_function
def cm31_inverse(a: Any) -> Any:
    """Find the reciprocal of a CM31 value.

    Parameters
    ----------
    a : tuple of 2 int
        The real and imaginary parts, as residues.

    Returns
    -------
    tuple of 2 uint32
        The value whose product with ``a`` is 1, or zero if ``a`` is zero.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0], out[1] = ng.circle.field.cm31_inverse((0, 1))
    >>> out = ng.empty(2, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [0, 2147483646]
    """
    scale = m31_inverse(m31_add(m31_mul(a[0], a[0]), m31_mul(a[1], a[1])))
    return m31_mul(a[0], scale), m31_mul(m31_neg(a[1]), scale)


@device_function
def _times_u_squared(a: Any) -> Any:
    return m31_sub(m31_add(a[0], a[0]), a[1]), m31_add(m31_add(a[1], a[1]), a[0])


@device_function
def qm31_add(a: Any, b: Any) -> Any:
    """Add two QM31 values.

    Parameters
    ----------
    a, b : tuple of 4 int
        The residues that multiply 1, i, u and iu in each.

    Returns
    -------
    tuple of 4 uint32
        The sum.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0], out[1], out[2], out[3] = ng.circle.field.qm31_add((1, 2, 3, 4), (1, 1, 1, 1))
    >>> out = ng.empty(4, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [2, 3, 4, 5]
    """
    return m31_add(a[0], b[0]), m31_add(a[1], b[1]), m31_add(a[2], b[2]), m31_add(a[3], b[3])


@device_function
def qm31_sub(a: Any, b: Any) -> Any:
    """Subtract one QM31 value from another.

    Parameters
    ----------
    a, b : tuple of 4 int
        The residues that multiply 1, i, u and iu in each.

    Returns
    -------
    tuple of 4 uint32
        The difference ``a - b``.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0], out[1], out[2], out[3] = ng.circle.field.qm31_sub((1, 2, 3, 4), (1, 1, 1, 1))
    >>> out = ng.empty(4, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [0, 1, 2, 3]
    """
    return m31_sub(a[0], b[0]), m31_sub(a[1], b[1]), m31_sub(a[2], b[2]), m31_sub(a[3], b[3])


@device_function
def qm31_neg(a: Any) -> Any:
    """Negate a QM31 value.

    Parameters
    ----------
    a : tuple of 4 int
        The residues that multiply 1, i, u and iu.

    Returns
    -------
    tuple of 4 uint32
        The value whose sum with ``a`` is zero.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0], out[1], out[2], out[3] = ng.circle.field.qm31_neg((0, 1, 0, 0))
    >>> out = ng.empty(4, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [0, 2147483646, 0, 0]
    """
    return m31_neg(a[0]), m31_neg(a[1]), m31_neg(a[2]), m31_neg(a[3])


@device_function
def qm31_scale(a: Any, word: int) -> Any:
    """Multiply a QM31 value by an M31 value.

    Parameters
    ----------
    a : tuple of 4 int
        The residues that multiply 1, i, u and iu.
    word : int
        A residue, in [0, P - 1].

    Returns
    -------
    tuple of 4 uint32
        The product.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0], out[1], out[2], out[3] = ng.circle.field.qm31_scale((1, 2, 3, 4), 2)
    >>> out = ng.empty(4, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [2, 4, 6, 8]
    """
    return m31_mul(a[0], word), m31_mul(a[1], word), m31_mul(a[2], word), m31_mul(a[3], word)


@device_function
def qm31_mul(a: Any, b: Any) -> Any:
    """Multiply two QM31 values, with i^2 = -1 and u^2 = 2 + i.

    Parameters
    ----------
    a, b : tuple of 4 int
        The residues that multiply 1, i, u and iu in each.

    Returns
    -------
    tuple of 4 uint32
        The product.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0], out[1], out[2], out[3] = ng.circle.field.qm31_mul((0, 0, 1, 0), (0, 0, 1, 0))
    >>> out = ng.empty(4, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [2, 1, 0, 0]
    """
    a_low, a_high, b_low, b_high = (a[0], a[1]), (a[2], a[3]), (b[0], b[1]), (b[2], b[3])
    low = cm31_add(cm31_mul(a_low, b_low), _times_u_squared(cm31_mul(a_high, b_high)))
    high = cm31_add(cm31_mul(a_low, b_high), cm31_mul(a_high, b_low))
    return low[0], low[1], high[0], high[1]


@device_function
def qm31_inverse(a: Any) -> Any:
    """Find the reciprocal of a QM31 value.

    Parameters
    ----------
    a : tuple of 4 int
        The residues that multiply 1, i, u and iu.

    Returns
    -------
    tuple of 4 uint32
        The value whose product with ``a`` is 1, or zero if ``a`` is zero.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def kernel(out):
    ...     out[0], out[1], out[2], out[3] = ng.circle.field.qm31_inverse((2**30, 0, 0, 0))
    >>> out = ng.empty(4, "uint32")
    >>> ng.launch(kernel, 1, 1, out)
    >>> ng.to_host(out).tolist()
    [2, 0, 0, 0]
    """
    low, high = (a[0], a[1]), (a[2], a[3])
    scale = cm31_inverse(cm31_sub(cm31_mul(low, low), _times_u_squared(cm31_mul(high, high))))
    first, second = cm31_mul(low, scale), cm31_mul(high, scale)
    return first[0], first[1], m31_neg(second[0]), m31_neg(second[1])
