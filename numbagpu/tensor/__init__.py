"""Tensor contractions on cuTENSOR."""
