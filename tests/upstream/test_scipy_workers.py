"""SciPy's tests that ``workers`` does not change a result."""

from tests.upstream.borrowing import borrow

globals().update(borrow("scipy.fft.tests.test_multithreading"))
