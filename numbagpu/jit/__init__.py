"""Compiling: the disk cache, the intrinsics, and all use of llvmlite and of Numba's private names.

numba-cuda's successor has neither, so a port to it is confined to this folder.
"""

from importlib.util import find_spec

HAVE_NUMBA_CUDA = find_spec("numba_cuda") is not None
