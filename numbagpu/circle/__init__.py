"""The circle FFT over M31, word for word as stwo computes it. The last axis is one column.

``field`` and ``blake2s`` have device functions for your own kernels, and ``pcs`` is the commitment
scheme.
"""

from numbagpu.circle import blake2s, field, pcs
from numbagpu.circle.domains import domain, twiddles
from numbagpu.circle.fft.layer import fft_layer
from numbagpu.circle.fft.transforms import evaluate, interpolate, lde
from numbagpu.circle.orders import from_storage_order, to_storage_order
from numbagpu.circle.sampling import eval_at_point
from numbagpu.core import publishing as _publishing
from numbagpu.core.circle_rules import P

__all__ = [
    "P",
    "blake2s",
    "domain",
    "eval_at_point",
    "evaluate",
    "fft_layer",
    "field",
    "from_storage_order",
    "interpolate",
    "lde",
    "pcs",
    "to_storage_order",
    "twiddles",
]

_publishing.publish(globals())
