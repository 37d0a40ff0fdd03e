"""What contracts one pair of operands: cuTENSOR, cuBLAS or our kernels, and the choice."""
