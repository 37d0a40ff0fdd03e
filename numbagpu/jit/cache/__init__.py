"""Compiled code on disk, and the processes that fill it."""
