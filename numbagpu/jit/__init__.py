"""Compiling: the disk cache, the intrinsics, and all use of llvmlite and of Numba's private names.

numba-cuda's successor has neither, so a port to it is confined to this folder.
"""
