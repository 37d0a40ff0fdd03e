"""SciPy's tests of its short-time transforms and spectral densities."""

from tests.upstream.borrowing import borrow_signal

_CLASSES = "Periodogram", "Welch", "CSD", "Spectrogram", "STFT", "SampledSpectralRepresentations"
globals().update(borrow_signal("test_spectral", *(f"Test{name}" for name in _CLASSES)))
