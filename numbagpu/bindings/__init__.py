"""Checked calls into the CUDA driver, cuFFT and cuTENSOR. Nothing loads until it is called."""
