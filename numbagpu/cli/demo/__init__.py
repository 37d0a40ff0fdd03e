"""``numbagpu demo``."""
