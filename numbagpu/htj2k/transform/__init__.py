"""From coefficients to pixels: the inverse wavelet, the store and the viewer's stage."""
