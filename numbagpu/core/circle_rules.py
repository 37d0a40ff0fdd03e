"""The circle functions' argument rules, shared so that the GPU and the reference refuse alike."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

P = 2**31 - 1
MAX_LOG_SIZE = 30  # The domain of 2^n points needs a generator of order 2^(n+1).
ORDERS = ("storage", "natural")

_WORD_DTYPES = (np.dtype(np.uint32), np.dtype(np.int32))


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None


def check_order(order: Any) -> None:
    if not isinstance(order, str) or order not in ORDERS:
        raise ValueError(
            f"order is {order!r}; use 'storage' or 'natural', "
            "and convert the rows of a trace with to_storage_order"
        )


def check_dtype(name: str, dtype: np.dtype[Any]) -> None:
    if dtype not in _WORD_DTYPES:
        raise TypeError(
            f"{name} has dtype {dtype}, but M31 words are uint32 or int32; "
            "reduce the values modulo P and convert them with astype"
        )


def column_log_size(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], *, allow_one_word: bool = False
) -> int:
    """The log length of an operand's columns. One word is a polynomial, but fills no domain."""
    check_dtype(name, dtype)
    if not shape:
        raise ValueError(f"{name} has no axes; pass an array whose last axis is one column")
    length = shape[-1]
    if length > 1 << MAX_LOG_SIZE:
        raise ValueError(
            f"{name} has columns of length {length}, but the largest domain has "
            f"2^{MAX_LOG_SIZE} points; split them into shorter columns"
        )
    if length.bit_count() != 1:
        raise ValueError(
            f"{name} has columns of length {length}, which is not a power of two; "
            f"pad the last axis to {max(2, 1 << length.bit_length())}"
        )
    if length == 1 and not allow_one_word:
        raise ValueError(
            f"{name} has columns of length 1, but the smallest domain has 2 points; "
            "pad the last axis to 2"
        )
    return length.bit_length() - 1


def extended_log_size(log_n: int, log_blowup: int) -> int:
    """The log length of the values of 2^log_n coefficients."""
    log_blowup = integer("log_blowup", log_blowup)
    if log_blowup < 0:
        raise ValueError(f"log_blowup is {log_blowup}, which is negative; pass 0 or more")
    if log_n + log_blowup > MAX_LOG_SIZE:
        raise ValueError(
            f"log_blowup {log_blowup} gives columns of 2^{log_n + log_blowup} words, but the "
            f"largest domain has 2^{MAX_LOG_SIZE} points; pass at most {MAX_LOG_SIZE - log_n}"
        )
    if log_n + log_blowup == 0:
        raise ValueError(
            "coefficients has columns of length 1, but the smallest domain has 2 points; "
            "pass a log_blowup of 1 or more"
        )
    return log_n + log_blowup


def domain_log_size(log_n: Any) -> int:
    size = integer("log_n", log_n)
    if not 1 <= size <= MAX_LOG_SIZE:
        raise ValueError(
            f"log_n is {size}, but domains have 2^1 to 2^{MAX_LOG_SIZE} points; "
            f"pass the logarithm of the length, from 1 to {MAX_LOG_SIZE}"
        )
    return size


def layer_number(log_n: int, layer: Any) -> int:
    number = integer("layer", layer)
    if not 0 <= number < log_n:
        raise ValueError(
            f"there is no layer {number} in a transform of 2^{log_n} words; "
            f"pass one from 0 to {log_n - 1}"
        )
    return number


def check_twiddles(shape: tuple[int, ...], dtype: np.dtype[Any], log_n: int, layer: int) -> None:
    check_dtype("twiddles", dtype)
    expected = (1 << (log_n - 1 - layer),)
    if shape != expected:
        raise ValueError(
            f"twiddles has shape {shape}, but layer {layer} of 2^{log_n} words needs {expected}; "
            f"make them with twiddles({log_n}, {layer})"
        )


def check_out(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], expected: tuple[int, ...]
) -> None:
    if dtype not in _WORD_DTYPES:
        raise TypeError(f"{name} has dtype {dtype}; pass a uint32 or int32 array")
    if shape != expected:
        raise ValueError(
            f"{name} has shape {shape}, but the result has shape {expected}; "
            "pass an array of that shape"
        )


def points(x: Any, y: Any) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """The coordinates as new arrays of residues, both of shape (4,) or both of shape (K, 4)."""
    xs, ys = _coordinates("x", x), _coordinates("y", y)
    if xs.shape != ys.shape:
        raise ValueError(f"x has shape {xs.shape} and y has {ys.shape}; pass one y for each x")
    return xs, ys


def _coordinates(name: str, value: Any) -> NDArray[np.uint32]:
    if hasattr(value, "__cuda_array_interface__"):
        raise TypeError(f"{name} must be on the host; download it with numbagpu.to_host")
    words = np.asarray(value, object)  # Python's integers, so that none wraps or becomes a float.
    if words.ndim not in (1, 2) or words.shape[-1] != 4:
        raise ValueError(
            f"{name} has shape {words.shape}; pass the four words of one QM31 value, "
            "or shape (K, 4) for K of them"
        )
    flat = [integer(f"each word of {name}", word) for word in words.flat]
    for word in flat:
        if not 0 <= word <= P:
            raise ValueError(f"{name} has the word {word}, outside [0, {P}]; reduce it modulo P")
    return (np.array(flat, np.uint32) % np.uint32(P)).reshape(words.shape)


def word_above_p(name: str, word: int, index: tuple[int, ...]) -> ValueError:
    """What ``check=True`` raises for the first such word in C order, read as unsigned."""
    return ValueError(
        f"{name} has the word {word} at index {tuple(map(int, index))}, which is above P = {P}; "
        "reduce it modulo P, or pass check=False to have it reduced"
    )


def overlapping_outputs() -> ValueError:
    return ValueError("coefficients_out overlaps out; give each its own memory")
