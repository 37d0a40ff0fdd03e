"""The level shift, the colour transform and the forward wavelet transform."""
