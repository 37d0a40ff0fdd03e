"""The boxes, markers and packet headers round the coded blocks."""
