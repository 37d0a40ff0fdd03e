"""Takes a batch through loading, parsing and decoding, on the host or on a device."""
