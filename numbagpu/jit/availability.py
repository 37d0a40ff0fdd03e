"""Whether numba-cuda can be imported. Without it, the reference and the host's decoder work."""

from __future__ import annotations

from importlib.util import find_spec

from numbagpu.core import libraries

IS_NUMBA_CUDA_INSTALLED = find_spec("numba_cuda") is not None
# Importing it loads the CUDA runtime, which only our CUDA extras or a toolkit provide.
HAVE_NUMBA_CUDA = IS_NUMBA_CUDA_INSTALLED and libraries.loads("cudart")
