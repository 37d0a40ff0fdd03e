"""Finds elements and fragments in files or in memory, in compiled code that needs no GIL."""
