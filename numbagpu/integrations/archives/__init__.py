"""Converts many files to HTJ2K in another folder, without putting any of them at risk."""
