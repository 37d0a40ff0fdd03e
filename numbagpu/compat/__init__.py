"""The only code that relies on numba-cuda's private names. Its successor will have other ones."""

from importlib.util import find_spec

HAVE_NUMBA_CUDA = find_spec("numba_cuda") is not None
