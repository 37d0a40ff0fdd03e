"""SciPy's tests of its short-time transforms and spectral densities."""

import functools

import numpy as np
import pytest

from tests.upstream.borrowing import borrow_signal

_CLASSES = "Periodogram", "Welch", "CSD", "Spectrogram", "STFT", "SampledSpectralRepresentations"
globals().update(borrow_signal("test_spectral", *(f"Test{name}" for name in _CLASSES)))


@pytest.fixture(autouse=True)
def _rounding_near_zero(request, monkeypatch):
    """That test wants zeros back exactly, which depends on the order of SciPy's roundings."""
    if request.node.originalname == "test_roundtrip_scaling":
        close = functools.partial(np.testing.assert_allclose, atol=1e-14)
        monkeypatch.setattr(request.module.UPSTREAM, "assert_allclose", close)
