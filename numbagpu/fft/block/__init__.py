"""FFTs that one thread block does in registers and shared memory, and kernels built on them.

From the bottom up:

- ``stockham`` is the complex transform of one thread group, at any length.
- ``operations`` and ``cosines`` put it between the loads and the stores of an ``access.Row``.
  ``public`` offers it to the caller's own kernels.
- ``rows``, ``columns``, ``tiles``, ``clusters`` and ``frames`` are the kernels. ``tiling``
  shares a tile out among threads and blocks.
- ``planner`` says which work such a kernel can take.

All of it is symbolic: its Python runs once, while a kernel is written.
"""
