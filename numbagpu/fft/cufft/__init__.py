"""Transforms on cuFFT: its batches, and the callbacks that are linked into its kernels."""
