"""The circle FFT: its passes over device memory, and their kernels."""
