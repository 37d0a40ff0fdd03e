"""The encoder's kernels, and how they are launched."""

from __future__ import annotations

from numbagpu.htj2k.encoder.blocks import kernels as blocks
from numbagpu.htj2k.encoder.wavelet import kernel as wavelet
from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.runtime.dispatch.launcher import Kernel

RESIDENT = 3  # The cleanup kernel's thread blocks on each multiprocessor.

CLEANUP = Kernel(blocks.cleanup, (), blocks.THREADS, resident=RESIDENT)
SIGPROP = Kernel(blocks.sigprop, (), blocks.SIGPROP_THREADS)
# By whether the wavelet is reversible, and whether a colour transform comes first.
ANALYSES = {
    (is_reversible, is_colour): Kernel(
        wavelet.analysis, (int(is_reversible), 3 if is_colour else 1), WARP * wavelet.WARPS
    )
    for is_reversible in (True, False)
    for is_colour in (False, True)
}
