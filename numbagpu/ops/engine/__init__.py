"""The one loop over N strided operands, and what stands on it: maps, reductions, scans and sorts.

What is computed at each position is an expression. Kernels specialise on that, on how each operand
is accessed and on the number of loops, but never on a shape or a number's value.
"""
