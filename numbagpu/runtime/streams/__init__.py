"""Streams, events and captures."""
