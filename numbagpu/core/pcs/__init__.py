"""The commitment scheme's work on the host, which the GPU's prover and the reference share."""
