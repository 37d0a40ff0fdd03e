"""Writes HTJ2K, from pixels or from the code-blocks of another stream."""
