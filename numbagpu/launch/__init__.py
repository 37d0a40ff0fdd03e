"""For the caller's own kernels and C libraries."""
