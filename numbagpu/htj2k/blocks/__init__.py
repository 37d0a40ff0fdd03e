"""The HT block decoder of ITU-T T.814: one source, with a driver for the host and one for the GPU."""
