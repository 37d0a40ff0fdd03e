"""The Array API's constants, and its dtypes, which are NumPy's scalar types."""

from math import e, inf, nan, pi

from numpy import (
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    newaxis,
    uint8,
    uint16,
    uint32,
    uint64,
)  # fmt: skip

__all__ = [
    "bool", "complex64", "complex128", "e", "float16", "float32", "float64", "inf", "int8", "int16",
    "int32", "int64", "nan", "newaxis", "pi", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip
