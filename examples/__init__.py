"""Whole programs in plain array code. The tests and the benchmarks import them."""
