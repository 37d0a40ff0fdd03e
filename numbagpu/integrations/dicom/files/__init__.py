"""From what the caller passed to frames: their headers, and where their bytes lie."""
