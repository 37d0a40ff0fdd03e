"""Runs the LLVM IR of a CUDA kernel on the host."""
