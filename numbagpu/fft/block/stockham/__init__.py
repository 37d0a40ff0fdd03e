"""The complex FFT of a thread group: Stockham's stages, and Bluestein's algorithm on top."""
