"""NumPy 2's promotion, in which a Python number takes the precision of the arrays beside it.

bfloat16 promotes as float16 does, and the two together give float32.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagpu.core.layout import DType, as_dtype

# A dtype, or the type of a number: int, float and complex are weak.
Kind = DType | type
_WEAK = (int, float, complex)
_HALF, _SINGLE = np.dtype("float16"), np.dtype("float32")


def is_weak(kind: Kind) -> bool:
    return isinstance(kind, type) and kind in _WEAK


def is_inexact(dtype: DType) -> bool:
    return dtype.kind not in "biu"


def _resolved(kinds: Sequence[Kind], rule: Callable[..., Sequence[DType]]) -> list[DType]:
    given: list[Any] = [kind if is_weak(kind) else as_dtype(kind) for kind in kinds]
    names = [getattr(kind, "name", None) for kind in given]
    found = rule(*(_HALF if n == "bfloat16" else k for n, k in zip(names, given, strict=True)))
    half: DType = _HALF
    if "bfloat16" in names:
        half = _SINGLE if "float16" in names else given[names.index("bfloat16")]
    return [half if dtype == _HALF else as_dtype(dtype) for dtype in found]


def promoted(kinds: Sequence[Kind]) -> DType:
    def rule(*given: Any) -> list[DType]:
        return [np.result_type(*(kind() if is_weak(kind) else kind for kind in given))]

    return _resolved(kinds, rule)[0]


def loop_dtypes(ufunc: np.ufunc, kinds: Sequence[Kind]) -> list[DType]:
    """Those to which the ufunc casts its operands, and then that of its result."""
    return _resolved(kinds, lambda *given: ufunc.resolve_dtypes((*given, None)))


def can_cast(source: DType, target: DType, casting: Any = "same_kind") -> bool:
    """As NumPy's, but for bfloat16, to which ml_dtypes gives other rules than a float's."""
    if casting == "safe":
        return source == target or promoted([source, target]) == target
    if casting == "same_kind":
        source, target = (_HALF if x.name == "bfloat16" else x for x in (source, target))
    return bool(np.can_cast(source, target, casting))


def check_out_dtype(dtype: DType, out: DType) -> None:
    if not can_cast(dtype, out):
        raise TypeError(
            f"the result has dtype {dtype}, which cannot be cast to out's {out} under the rule "
            f"'same_kind'; give an out of dtype {dtype}, or cast the result with astype"
        )
