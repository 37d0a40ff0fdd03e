"""The HT block decoder of ITU-T T.814: one source, driven on the host or on the GPU."""
