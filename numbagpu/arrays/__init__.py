"""``Array``, its creation and transfers, and the kernels that move and scale items."""

from numbagpu.arrays.array import Array

__all__ = ["Array"]
