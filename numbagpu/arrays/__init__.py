"""``Array``: making one, its views, its transfers, and its exchange with other libraries."""

from numbagpu.arrays.array import Array, Out

__all__ = ["Array", "Out"]
