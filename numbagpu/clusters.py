"""Device functions for a kernel launched with ``cluster=``, on compute capability 9.0 or newer."""

from numbagpu.jit.intrinsics.clusters import block_count, block_rank, shared_of, sync

__all__ = ["block_count", "block_rank", "shared_of", "sync"]
