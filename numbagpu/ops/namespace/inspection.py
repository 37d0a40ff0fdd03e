"""The Array API's inspection namespace."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.arrays.placement import CudaDevice, as_device
from numbagpu.bindings import driver
from numbagpu.core.layout import DTYPES, MAX_RANK, DType
from numbagpu.ops.namespace.dtypes import isdtype
from numbagpu.runtime.devices import current_device, initialize

__all__ = ["__array_namespace_info__"]

_DEFAULTS = {
    "real floating": "float64",
    "complex floating": "complex128",
    "integral": "int64",
    "indexing": "int64",
}


class __array_namespace_info__:
    """What the namespace supports, under the names that the Array API gives."""

    def capabilities(self) -> dict[str, Any]:
        """Its optional features. Shapes that depend on the data cannot be part of a graph."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> CudaDevice:
        """This thread's current device."""
        return CudaDevice(current_device().ordinal)

    def devices(self) -> list[CudaDevice]:
        """Every device that the driver shows."""
        initialize()
        return list(map(CudaDevice, range(driver.device_count())))

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """NumPy's, on every device."""
        if device is not None:
            as_device(device)
        return {kind: np.dtype(name) for kind, name in _DEFAULTS.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes of a kind, by name. The standard has no float16 or bfloat16."""
        if device is not None:
            as_device(device)
        standard = [dtype for dtype in DTYPES if dtype.name != "float16"]
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
