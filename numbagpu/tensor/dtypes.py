"""Which dtype a contraction is computed in, and with what arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from numbagpu.core.layout import DType, as_dtype, dtype_name
from numbagpu.core.promotion import can_cast, is_inexact, promoted

BFLOAT16, INT8 = np.dtype(ml_dtypes.bfloat16), np.dtype("int8")
_HALF, _SINGLE = np.dtype("float16"), np.dtype("float32")
_REDUCED_PRECISIONS = {"tf32": "TF32", "3xtf32": "3XTF32"}
_CASTINGS = ("no", "equiv", "safe", "same_kind", "unsafe")


def accumulator(dtype: DType) -> DType:
    """The dtype of sums, and of alpha and beta. Signed and unsigned integers wrap alike."""
    if dtype.kind in "iu":
        return np.dtype(f"u{max(dtype.itemsize, 4)}")
    return _SINGLE if dtype in (_HALF, BFLOAT16) else dtype


def operand_dtype(inputs: Sequence[DType], work: DType) -> DType:
    """The dtype in which the routes read operands. They widen int8 themselves, with no copy."""
    return INT8 if work.kind in "iu" and all(x == INT8 for x in inputs) else work


def work_dtype(inputs: Sequence[DType], out: DType | None, name: str | None, casting: str) -> DType:
    """The dtype asked for, or else that of the operands and ``out`` together."""
    if casting not in _CASTINGS:
        raise ValueError(f"casting must be one of {', '.join(_CASTINGS)}, not {casting!r}")
    dtypes = [x for x in (*inputs, out) if x is not None]
    work = promoted(dtypes) if name is None else as_dtype(name)
    for number, x in enumerate(inputs):
        if not can_cast(x, work, casting):
            raise TypeError(
                f"operand {number} has dtype {x}, which cannot be cast to {work} under the "
                f"rule {casting!r}; cast it with astype, or pass a looser casting"
            )
    if out is not None and not can_cast(work, out, casting):
        raise TypeError(
            f"the result has dtype {work}, which cannot be cast to out's {out} under the "
            f"rule {casting!r}; give an out of dtype {work}"
        )
    return work


def check_addend(out: DType | None, work: DType, casting: str) -> None:
    """With a beta other than zero, ``out`` is an operand too."""
    if out is None:
        raise ValueError("beta is not zero, so out must be given: it holds what beta multiplies")
    if not can_cast(out, work, casting):
        raise TypeError(
            f"beta is not zero, so out is read, but its {out} cannot be cast to {work} under "
            f"the rule {casting!r}; leave dtype unset, or pass a looser casting"
        )


def check_scalars(dtype: DType, alpha_type: type, beta_type: type) -> None:
    allowed = "biufc" if dtype.kind == "c" else "biuf" if is_inexact(dtype) else "biu"
    for name, scalar_type in ("alpha", alpha_type), ("beta", beta_type):
        if np.dtype(scalar_type).kind not in allowed:
            raise TypeError(
                f"{name} is a {scalar_type.__name__}, but the result has dtype {dtype}; "
                "pass a dtype that can hold it"
            )


def compute_type(dtype: DType, precision: str | None) -> str:
    """The end of a cuTENSOR compute descriptor's name."""
    if precision in (None, "highest"):
        return "64F" if dtype_name(dtype) in ("float64", "complex128") else "32F"
    if precision not in _REDUCED_PRECISIONS:
        raise ValueError(
            f"precision must be None, 'highest', 'tf32' or '3xtf32', not {precision!r}"
        )
    if dtype.name not in ("float32", "complex64"):
        raise ValueError(f"precision {precision!r} is for float32 and complex64, not {dtype}")
    return _REDUCED_PRECISIONS[precision]
