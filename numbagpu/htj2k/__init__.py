"""High-Throughput JPEG 2000 decoding, on the GPU or on the host."""
