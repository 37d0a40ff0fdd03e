"""Filtering by a frequency response, and linear convolution."""
