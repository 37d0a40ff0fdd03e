"""SciPy's tests of how calls reach a backend."""

from tests.upstream.borrowing import borrow

globals().update(borrow("scipy.fft.tests.test_backend", engine_is_reference=True))
