"""``python -m tests.sanitizer.planted TOOL`` makes our own kernels commit that tool's fault."""

import os
import sys
import tempfile

import numbagpu as ng
from numbagpu.fft.block.stockham.member import Member
from tests.helpers import Described


def overrun():
    x = ng.empty(1 << 20, "float32")
    ng.fill(Described(x, 0, (x.size + 1,), None, x.dtype), 1)


def race():
    Member.wait = lambda _: None
    ng.fft.ifft(ng.zeros(2048, "complex64"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBAGPU_CACHE_DIR"] = folder  # The faulty kernel must not be kept.
        {"memcheck": overrun, "racecheck": race}[sys.argv[1]]()
        ng.synchronize()
