"""Saved results as tables and a chart."""
