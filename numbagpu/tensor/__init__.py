"""Tensor contractions: parsing, the order of the steps, and the program of a whole call."""
