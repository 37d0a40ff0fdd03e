"""SciPy's tests of hilbert and resample."""

from tests.upstream.borrowing import borrow_signal

globals().update(borrow_signal("test_signaltools", "TestHilbert", "TestResample"))
