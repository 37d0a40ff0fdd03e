"""The circle FFT over M31 and its commitment scheme, on NumPy arrays."""

from numbagpu.core import publishing as _publishing
from numbagpu.core.circle_rules import P
from numbagpu.reference.circle import pcs
from numbagpu.reference.circle.transforms import (
    domain,
    eval_at_point,
    evaluate,
    evaluate_directly,
    fft_layer,
    from_storage_order,
    interpolate,
    lde,
    to_storage_order,
    twiddles,
)

__all__ = [
    "P",
    "domain",
    "eval_at_point",
    "evaluate",
    "evaluate_directly",
    "fft_layer",
    "from_storage_order",
    "interpolate",
    "lde",
    "pcs",
    "to_storage_order",
    "twiddles",
]

_publishing.publish(globals())
