"""``fft.Plan``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagpu.fft.planner import plan_transform
from numbagpu.fft.rules import as_axes, as_lengths
from numbagpu.layout import as_dtype, as_shape, dense_strides
from numbagpu.runtime import plans
from numbagpu.runtime.call import prepare, run
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.foreign import adopt_input
from numbagpu.runtime.operands import layout_of

_KINDS = ("fft", "ifft", "rfft", "irfft")


class Plan:
    """``fftn``, ``ifftn``, ``rfftn`` or ``irfftn`` for inputs of one shape and dtype.

    It plans at once, for C-ordered input on the current device, and for any other layout when it
    first meets it. What it has planned is safe from eviction until ``close``. Any thread may
    execute it, on any stream.
    """

    def __init__(
        self,
        shape: Any,
        dtype: Any,
        *,
        kind: str = "fft",
        axes: Sequence[int] | None = None,
        s: Sequence[int] | None = None,
        norm: str | None = None,
    ) -> None:
        if kind not in _KINDS:
            raise ValueError(f"kind must be one of {', '.join(_KINDS)}, not {kind!r}")
        self.shape, self.dtype, self.kind = as_shape(shape), as_dtype(dtype), kind
        self._request = (kind, as_lengths(s), as_axes(axes), norm, False)
        self._held: set[plans.Plan] | None = set()
        strides = dense_strides(self.shape, self.dtype.itemsize)
        layout = layout_of(self.shape, strides, self.dtype, 0, current_device())
        result = prepare(plan_transform, self._request, layout, self._held).view
        self.out_shape, self.out_dtype = result.shape, result.dtype

    def execute(self, x: Any, *, out: Any = None, stream: Any = None) -> Any:
        held = self._held
        if held is None:
            raise ValueError("the plan is closed; make a new one")
        x = adopt_input(x)
        if x.shape != self.shape:
            raise ValueError(f"the plan is for shape {self.shape}, but x has shape {x.shape}")
        if x.dtype != self.dtype:
            raise TypeError(f"the plan is for dtype {self.dtype}, but x has {x.dtype}; use astype")
        return run(plan_transform, self._request, (x,), out, stream, None, held)

    def close(self) -> None:
        """Lets go of the vendor's plans. Work already queued is not disturbed."""
        self._held = None
        plans.destroy_retired()

    def __enter__(self) -> Plan:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
