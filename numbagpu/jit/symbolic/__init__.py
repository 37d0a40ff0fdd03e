"""Kernels whose dtypes and operands are known only when they are compiled.

As under ``@straight_line``, their Python runs once, and each operator emits an instruction. Numba
then has one call to type, so that such a kernel compiles in a tenth of a second.
"""

from numbagpu.jit.symbolic.control import (
    Variable,
    block_index,
    branches,
    kernel_of,
    loop_while,
    only_if,
    thread_index,
)
from numbagpu.jit.symbolic.items import (
    HALVES,
    Complex,
    Item,
    Value,
    add_wide_product,
    cast,
    constant,
    high_product,
    libdevice,
    opaque,
    reinterpret,
    select,
)
from numbagpu.jit.symbolic.memory import SharedArray, load, raise_to, store, syncthreads, unpack
from numbagpu.jit.symbolic.warps import ballot, count_lanes, shuffle_up, syncwarp

__all__ = [
    "HALVES",
    "Complex",
    "Item",
    "SharedArray",
    "Value",
    "Variable",
    "add_wide_product",
    "ballot",
    "block_index",
    "branches",
    "cast",
    "constant",
    "count_lanes",
    "high_product",
    "kernel_of",
    "libdevice",
    "load",
    "loop_while",
    "only_if",
    "opaque",
    "raise_to",
    "reinterpret",
    "select",
    "shuffle_up",
    "store",
    "syncthreads",
    "syncwarp",
    "thread_index",
    "unpack",
]
