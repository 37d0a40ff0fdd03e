"""``domain`` and ``twiddles``."""

from __future__ import annotations

from typing import Any

from numbagpu.arrays import Array
from numbagpu.circle import points
from numbagpu.circle.words import WORD
from numbagpu.core import circle_rules as rules
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.programs import Builder


def domain(log_n: int, *, order: str = "storage", stream: Any = None) -> Array:
    """The 2^log_n points at which a column has its values, as a row of x and a row of y."""
    rules.check_order(order)
    return run(_plan_domain, (rules.domain_log_size(log_n), order), (), None, stream)


def twiddles(log_n: int, layer: int, *, inverse: bool = False, stream: Any = None) -> Array:
    """A new array of the 2^(log_n - 1 - layer) twiddles of a layer, or of their reciprocals."""
    log_n = rules.domain_log_size(log_n)
    parameters = (log_n, rules.layer_number(log_n, layer), bool(inverse))
    return run(_plan_twiddles, parameters, (), None, stream)


def _plan_domain(builder: Builder, parameters: tuple[int, str]) -> None:
    """A domain is a half coset and its mirror image, so one bit of the index only negates y."""
    log_n, order = parameters
    start, steps, _ = points.half_coset(log_n - 1)
    steps, mirror = [points.ZERO, *steps], 1
    if order == "natural":
        steps, mirror = steps[::-1], 1 << log_n - 1
    rows = builder.result((2, 1 << log_n), WORD)
    listings = points.Listing(start, steps), points.Listing(start, steps, mirror).of_y()
    for row, listing in enumerate(listings):
        builder.steps.append(points.launch_for(listing, rows.narrow(0, row, row + 1), False))


def _plan_twiddles(builder: Builder, parameters: tuple[int, int, bool]) -> None:
    log_n, layer, inverse = parameters
    log_count = log_n - 1 - layer
    listing = points.layer_twiddles(log_count) if layer else points.half_coset(log_count).of_y()
    builder.steps.append(
        points.launch_for(listing, builder.result((1 << log_count,), WORD), inverse)
    )
