"""FFTs that one thread block does in registers and shared memory, and kernels built on them.

From the bottom up:

- ``stages``, ``complex_fft`` and ``real_fft`` are the transforms, as device functions. ``public``
  offers them to the caller's own kernels.
- ``operations`` and ``cosines`` put a load and a store from ``access`` around them.
- ``rows``, ``columns`` and ``clusters`` are the three kernels that run an operation.
- ``planner`` says which calls such a kernel can take whole.
"""
