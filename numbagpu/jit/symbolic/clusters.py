"""The barrier and shared memory of a thread block cluster, as ``intrinsics.clusters`` has them."""

from __future__ import annotations

import functools

from numbagpu.jit.intrinsics import clusters
from numbagpu.jit.symbolic.items import Item, builder, instruction
from numbagpu.jit.symbolic.pointers import Pointer

sync, arrive, arrive_relaxed, wait = (
    functools.partial(instruction, each, "bool")
    for each in (clusters.sync, clusters.arrive, clusters.arrive_relaxed, clusters.wait)
)


def shared_of(own: Pointer, rank: Item) -> Pointer:
    """The same place in the shared memory of the block that has this int32 rank."""
    generic = builder().addrspacecast(own.llvm, own.llvm.type.pointee.as_pointer())
    return Pointer(own.dtype, clusters.mapped(builder(), generic, rank.llvm))
