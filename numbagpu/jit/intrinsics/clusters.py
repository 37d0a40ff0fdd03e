"""The barrier and shared memory of a thread block cluster, on compute capability 9.0 or newer."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from numbagpu.jit.language import intrinsic, types

__all__ = ["block_count", "block_rank", "shared_of", "sync"]

_WORD, _WIDE = ir.IntType(32), ir.IntType(64)


def _assembly(builder: Any, result: Any, text: str, constraints: str, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(ir.InlineAsm(kind, text, constraints, side_effect=True), args)


def mapped(builder: Any, pointer: Any, rank: Any) -> Any:
    own = builder.ptrtoint(pointer, _WIDE)
    other = _assembly(builder, _WIDE, "mapa.u64 $0, $1, $2;", "=l,l,r", own, rank)
    return builder.inttoptr(other, pointer.type)


def _register(name: str) -> Any:
    def codegen(_: Any, builder: Any, *__: Any) -> Any:
        return _assembly(builder, _WORD, f"mov.u32 $0, %{name};", "=r")

    return types.int32(), codegen


def _barrier(text: str) -> Any:
    def codegen(_: Any, builder: Any, *__: Any) -> None:
        _assembly(builder, ir.VoidType(), text, "~{memory}")

    return types.void(), codegen


@intrinsic
def block_rank(_: Any) -> Any:
    """This block's number in its cluster.

    Returns
    -------
    int32
        From 0 to ``block_count() - 1``.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def ranks(out):
    ...     out[cuda.blockIdx.x] = ng.clusters.block_rank()
    >>> out = ng.empty(4, "int32")
    >>> ng.launch(ranks, 4, 1, out, cluster=2)
    >>> ng.to_host(out).tolist()
    [0, 1, 0, 1]
    """
    return _register("cluster_ctarank")


@intrinsic
def block_count(_: Any) -> Any:
    """The number of blocks in a cluster.

    Returns
    -------
    int32
        The product of the sizes that were given to `numbagpu.launch` as ``cluster``.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def counts(out):
    ...     out[cuda.blockIdx.x] = ng.clusters.block_count()
    >>> out = ng.empty(4, "int32")
    >>> ng.launch(counts, 4, 1, out, cluster=2)
    >>> ng.to_host(out).tolist()
    [2, 2, 2, 2]
    """
    return _register("cluster_nctarank")


@intrinsic
def sync(_: Any) -> Any:
    """Waits for every thread of the cluster, and makes their writes visible.

    Call it before reading another block's shared memory, and again before any block may exit.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def exchange(sent, received):
    ...     block = cuda.blockIdx.x
    ...     sent[block] = 10 + block
    ...     ng.clusters.sync()
    ...     received[block] = sent[block ^ 1]
    >>> received = ng.empty(2, "int32")
    >>> ng.launch(exchange, 2, 1, ng.empty(2, "int32"), received, cluster=2)
    >>> ng.to_host(received).tolist()
    [11, 10]
    """
    return _barrier("barrier.cluster.arrive; barrier.cluster.wait;")


@intrinsic
def arrive(_: Any) -> Any:
    """The first half of ``sync``, so that a thread can work while the others catch up."""
    return _barrier("barrier.cluster.arrive;")


@intrinsic
def arrive_relaxed(_: Any) -> Any:
    """``arrive`` without its memory fence."""
    return _barrier("barrier.cluster.arrive.relaxed;")


@intrinsic
def wait(_: Any) -> Any:
    """The second half of ``sync``. Each arrival needs one before the next."""
    return _barrier("barrier.cluster.wait;")


@intrinsic
def shared_of(_: Any, array: Any, rank: Any) -> Any:
    """The same shared array in another block of the cluster.

    Parameters
    ----------
    array : shared array
        This block's own, from ``cuda.shared.array``.
    rank : int
        The other block's `block_rank`.

    Returns
    -------
    array
        A view to read or write, for as long as that block has not exited.

    Examples
    --------
    >>> from numba import cuda
    >>> @cuda.jit
    ... def ask_neighbour(out):
    ...     own = cuda.shared.array(1, np.int32)
    ...     own[0] = cuda.blockIdx.x
    ...     ng.clusters.sync()
    ...     out[cuda.blockIdx.x] = ng.clusters.shared_of(own, ng.clusters.block_rank() ^ 1)[0]
    ...     ng.clusters.sync()  # No block may exit while another reads its memory.
    >>> out = ng.empty(4, "int32")
    >>> ng.launch(ask_neighbour, 4, 1, out, cluster=2)
    >>> ng.to_host(out).tolist()
    [1, 0, 3, 2]
    """
    if not isinstance(array, types.Array) or not isinstance(rank, types.Integer):
        return None

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        view.data = mapped(builder, view.data, args[1])
        return view._getvalue()

    return array(array, types.int32), codegen
