"""Errors, layouts and argument rules. Nothing here imports Numba or CUDA."""
