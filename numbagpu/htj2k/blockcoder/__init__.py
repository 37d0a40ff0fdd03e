"""The HT and Part 1 block decoders. Each is one source, driven on the host or on the GPU."""
