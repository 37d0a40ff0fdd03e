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
    PARTS,
    Complex,
    Item,
    Value,
    add_wide_product,
    cast,
    constant,
    fma,
    high_product,
    item_bytes,
    libdevice,
    opaque,
    permute_bytes,
    reinterpret,
    select,
    undefined,
)
from numbagpu.jit.symbolic.memory import (
    SharedArray,
    load,
    prefetch,
    raise_to,
    store,
    syncthreads,
    unpack,
)
from numbagpu.jit.symbolic.pointers import (
    Pointer,
    constant_table,
    dynamic_shared,
    in_place_function,
)
from numbagpu.jit.symbolic.warps import add_int8_products, ballot, count_lanes, shuffle_up, syncwarp

__all__ = [
    "HALVES",
    "PARTS",
    "Complex",
    "Item",
    "Pointer",
    "SharedArray",
    "Value",
    "Variable",
    "add_int8_products",
    "add_wide_product",
    "ballot",
    "block_index",
    "branches",
    "cast",
    "constant",
    "constant_table",
    "count_lanes",
    "dynamic_shared",
    "fma",
    "high_product",
    "in_place_function",
    "item_bytes",
    "kernel_of",
    "libdevice",
    "load",
    "loop_while",
    "only_if",
    "opaque",
    "permute_bytes",
    "prefetch",
    "raise_to",
    "reinterpret",
    "select",
    "shuffle_up",
    "store",
    "syncthreads",
    "syncwarp",
    "thread_index",
    "undefined",
    "unpack",
]
