"""Casts and products with NumPy's results, for dtypes given by name.

A bool is stored as a uint8 that is true unless zero, and a float16 or bfloat16 as its bits.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from numbagpu.core.layout import real_dtype
from numbagpu.jit.intrinsics.instructions import (
    bfloat_to_single,
    double_to_half,
    half_to_single,
    single_to_bfloat,
    single_to_half,
)
from numbagpu.jit.language import device_function, types

_STORED_FORMS = {"bool": "uint8", "float16": "uint16", "bfloat16": "uint16"}


def storage(dtype: str) -> Any:
    return getattr(types, _STORED_FORMS.get(dtype, dtype))


def _part(dtype: str) -> str:
    return real_dtype(np.dtype(dtype)).name


@functools.cache
def converter(source: str, target: str) -> Any:
    """The device function that casts one item, as ``astype`` does."""
    if source == target:
        return device_function(lambda value: value)
    if source in _STORED_FORMS:
        return _from_stored_form(source, target)
    if target == "bfloat16":  # By way of float32, as in ml_dtypes and PyTorch.
        to_single = converter(source, "float32")
        return device_function(lambda value: single_to_bfloat(to_single(value)))
    if source.startswith("complex") or target.startswith("complex"):
        return _with_complex(source, target)
    return _between_reals(source, target)


def _from_stored_form(source: str, target: str) -> Any:
    if source == "bool":
        from_byte = converter("uint8", target)
        return device_function(lambda value: from_byte(types.uint8(value != 0)))
    from_single = converter("float32", target)
    to_single = half_to_single if source == "float16" else bfloat_to_single
    return device_function(lambda bits: from_single(to_single(bits)))


def _with_complex(source: str, target: str) -> Any:
    part = converter(_part(source), _part(target))
    if not source.startswith("complex"):
        real = storage(_part(target))
        return device_function(lambda value: complex(part(value), real(0)))
    if target.startswith("complex"):
        return device_function(lambda value: complex(part(value.real), part(value.imag)))
    if target == "bool":
        return device_function(lambda value: types.uint8(part(value.real) | part(value.imag)))
    return device_function(lambda value: part(value.real))


def _between_reals(source: str, target: str) -> Any:
    before, after = storage(source), storage(target)
    if target == "bool":
        return device_function(lambda value: types.uint8(value != before(0)))
    if target == "float16":
        # An integer that float32 rounds is infinite as a half anyway, so nothing rounds twice.
        to_half = double_to_half if source == "float64" else single_to_half
        return device_function(lambda value: to_half(value))
    if source.startswith("float") and target == "uint64":
        return device_function(lambda v: after(types.int64(v)) if v < before(0) else after(v))
    if source.startswith("float") and not target.startswith("float"):
        # Out of range, the GPU's own narrow conversions saturate, where NumPy's wrap.
        return device_function(lambda value: after(types.int64(value)))
    return device_function(lambda value: after(value))


@functools.cache
def multiplier(dtype: str) -> Any:
    """The device function for the product of two items."""
    if dtype == "bool":
        return device_function(lambda a, b: types.uint8((a != 0) & (b != 0)))
    if dtype == "float16":
        return device_function(lambda a, b: single_to_half(half_to_single(a) * half_to_single(b)))
    if dtype == "bfloat16":
        return device_function(
            lambda a, b: single_to_bfloat(bfloat_to_single(a) * bfloat_to_single(b))
        )
    if dtype.startswith("complex"):
        return complex_product
    item = storage(dtype)
    return device_function(lambda a, b: item(a * b))


@device_function
def complex_product(a: complex, b: complex) -> complex:
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)
