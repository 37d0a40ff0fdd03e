"""Spectral analysis as in ``scipy.signal``, on the device."""

from numbagpu.core import publishing as _publishing
from numbagpu.signal.analytic import hilbert
from numbagpu.signal.inverse import istft
from numbagpu.signal.resampling import resample
from numbagpu.signal.spectra import csd, periodogram, spectrogram, stft, welch

__all__ = ["csd", "hilbert", "istft", "periodogram", "resample", "spectrogram", "stft", "welch"]

_publishing.publish(globals())
