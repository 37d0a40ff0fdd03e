"""The ways to contract a pair: which one to take untuned, and which are worth timing."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from numbagpu.bindings.cublas import Gemm
from numbagpu.core.layout import Ints
from numbagpu.jit.symbolic import HALVES
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.tensor.backends import cublas, cutensor, int8, kernels, matrices
from numbagpu.tensor.backends.kernels import fragments, tiles
from numbagpu.tensor.backends.kernels.common import LoopNest
from numbagpu.tensor.backends.pairs import OUT, Pair, volume

# Products are counted in multiplications. The limits come from timing every route on an H200.
SMALL_PRODUCT = 1 << 21  # Our kernel ends sooner than the host can queue a library's.
_LONGEST_SMALL_SUM = 128
# With a short sum, our tiles take 10 to 20 µs for so many, and a library's call costs the host 30.
MOST_TILED_PRODUCTS = 1 << 26
_LONGEST_TILED_SUM = 32
_LARGE_PRODUCT = 1 << 24  # Below it, cuTENSOR's one call costs the host less than cuBLAS's three.
_NARROWEST_MATRIX = 64
_NARROWEST_PERMUTED_MATRIX = 256
_FEWEST_ITEMS_TO_PERMUTE = 1 << 22
_SHORT_SUM = 16
_KERNEL_RANKS = 12
_MOST_PERMUTED = 4

# These are estimates, from the size of the libraries' tiles.
_WIDEST_TINY_MATRIX = 8
_LONG_SUM = 4096  # With few results, such a sum must be split between blocks.
_SMALLEST_INT8_MATRIX = 1 << 12  # Multiplications in each product of a batch.
_SHORTEST_INT8_SUM = 16


class Route(NamedTuple):
    """``algorithm`` and ``rank`` are cuTENSOR's. ``copied`` is what to permute for cuBLAS."""

    backend: str
    algorithm: str = "DEFAULT"
    rank: int = 0
    copied: Ints = ()

    def __str__(self) -> str:
        if self.copied:
            names = (("lhs", "rhs", "out")[k] for k in self.copied)
            return f"{self.backend}, permuting {' and '.join(names)}"
        if self.algorithm != "DEFAULT":
            return f"{self.backend}, {self.algorithm} kernel {self.rank}"
        return self.backend


KERNEL, CUBLAS, CUTENSOR = Route("kernel"), Route("cuBLAS"), Route("cuTENSOR")
_RANKED = [CUTENSOR._replace(algorithm="GETT", rank=rank) for rank in range(_KERNEL_RANKS)]
_OTHERS = [CUTENSOR._replace(algorithm=name) for name in ("TGETT", "TTGT", "DEFAULT_PATIENT")]
CUTENSOR_VARIANTS = (*_RANKED[:4], *_OTHERS[:2], *_RANKED[4:], *_OTHERS[2:])


def needs_no_library(pair: Pair) -> bool:
    """Whether there is nothing to tile, or so little work that a call's time is the host's."""
    _, rows, columns, summed = pair.groups
    if not (rows and columns and summed):  # No item of the largest tensor is used twice.
        return True
    if volume(summed) <= _LONGEST_SMALL_SUM and volume(pair.modes) <= SMALL_PRODUCT:
        return True
    if _is_quick_in_tiles(pair):
        return True
    # A large batch of tiny matrices would leave most of each tile empty.
    side = _WIDEST_TINY_MATRIX
    is_tiny = volume(summed) <= side and volume(rows) * volume(columns) <= side * side
    return is_tiny and volume(pair.modes) > kernels.FEW_PRODUCTS


def _is_quick_in_tiles(pair: Pair) -> bool:
    count, m, n, k = map(volume, pair.groups)
    return (
        max(map(len, pair.groups)) <= 1
        and pair.dtype == "float32"
        and k <= _LONGEST_TILED_SUM
        and tiles.suits_tiles(m, n, k)
        and count * tiles.padded_products(m, n, k) <= MOST_TILED_PRODUCTS
    )


def for_integers(pair: Pair, device: Device) -> Route:
    """Of integers and booleans, the libraries multiply only int8. Every route is exact."""
    source = pair.lhs.view.dtype
    if source.kind == "b" or source.itemsize > 1 or volume(pair.modes) <= SMALL_PRODUCT:
        return KERNEL
    if fragments.launch_for(LoopNest.of((pair.lhs, pair.rhs), pair.out, pair.reads_out), device):
        return KERNEL
    m, n, k = map(volume, pair.groups[1:])
    is_matrix = min(m, n) > 1 and k >= _SHORTEST_INT8_SUM and m * n * k >= _SMALLEST_INT8_MATRIX
    return CUBLAS if is_matrix and max(m, n, k) <= int8.LONGEST_SIDE else KERNEL


def untuned(pair: Pair) -> Route:
    """A function of the layouts alone, so that results repeat bit for bit."""
    if needs_no_library(pair):
        return KERNEL
    if pair.compute == "3XTF32" or volume(pair.modes) < _LARGE_PRODUCT:
        return CUTENSOR
    if products := matrices.as_products(pair):
        gemm = products.gemm
        if min(gemm.m, gemm.n, gemm.k) >= _NARROWEST_MATRIX:
            return CUBLAS
        if max(map(len, pair.groups)) == 1:  # No copy could make the matrices larger.
            return CUBLAS if _suits_cublas(gemm) else CUTENSOR
    if max(pair.lhs.view.size, pair.rhs.view.size) < _FEWEST_ITEMS_TO_PERMUTE:
        return CUTENSOR
    return next((x for x in _permuting(pair) if _is_worth_permuting(pair, x.copied)), CUTENSOR)


def _suits_cublas(gemm: Gemm) -> bool:
    """For a product with a narrow side. cuBLAS has kernels for a large matrix by a few vectors, for
    long sums, for batches of small matrices, and for halves of any shape.
    """
    middle = sorted((gemm.m, gemm.n, gemm.k))[1]
    is_suited = middle >= _NARROWEST_MATRIX or gemm.k >= _LONG_SUM
    return is_suited or gemm.count > 1 or gemm.dtype in HALVES


def _is_worth_permuting(pair: Pair, copied: Ints) -> bool:
    """Whether the copies are small beside the product. cuTENSOR would often make larger ones."""
    products = matrices.as_products(matrices.permuted(pair, copied))
    *operands, out = (x.view.size for x in pair.tensors)
    if products is None or products.loops:
        return False
    if OUT in copied:
        return len(copied) == 1 and 2 * out <= max(operands)
    gemm = products.gemm
    return gemm.count == 1 and min(gemm.m, gemm.n, gemm.k) >= _NARROWEST_PERMUTED_MATRIX


def candidates(pair: Pair) -> list[Route]:
    """The likeliest winners come first, since tuning stops when its time is up."""
    _, rows, columns, summed = pair.groups
    found = [untuned(pair), CUTENSOR]
    found += [CUBLAS] if matrices.as_products(pair) else []
    found += _permuting(pair)
    found += [KERNEL] if volume(summed) <= _SHORT_SUM or not (rows and columns) else []
    return list(dict.fromkeys([*found, *CUTENSOR_VARIANTS]))


def _permuting(pair: Pair) -> list[Route]:
    """For each different product that copies can lead to, the route that copies least."""
    subsets = (copied for n in range(4) for copied in itertools.combinations(range(3), n))
    cheapest: dict[Ints, Ints] = {}
    for copied in sorted(subsets, key=lambda each: sum(pair.tensors[k].view.size for k in each)):
        if products := matrices.as_products(matrices.permuted(pair, copied)):
            gemm = products.gemm
            cheapest.setdefault((*sorted((gemm.m, gemm.n)), gemm.count), copied)
    return [CUBLAS._replace(copied=c) for c in cheapest.values() if c][:_MOST_PERMUTED]


def add(builder: Builder, pair: Pair, route: Route) -> None:
    if route.backend == CUTENSOR.backend:
        cutensor.add(builder, pair, route.algorithm, route.rank)
    elif route.backend == CUBLAS.backend and pair.dtype.kind in "iu":
        int8.add(builder, pair)
    elif route.backend == CUBLAS.backend:
        cublas.add(builder, pair, route.copied)
    else:
        kernels.add(builder, (pair.lhs, pair.rhs), pair.out, pair.reads_out)
