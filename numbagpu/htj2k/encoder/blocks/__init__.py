"""Turns the coefficients of code-blocks into HT segments."""
