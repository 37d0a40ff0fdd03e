"""``numbagpu.circle``'s transforms of Dask arrays. The last axis, a column, is in one chunk."""

from __future__ import annotations

from typing import Any

from numbagpu import circle, reference
from numbagpu.core import circle_rules as rules
from numbagpu.integrations.dask.batches import map_batches, operand

__all__ = ["evaluate", "interpolate", "lde"]


def evaluate(
    coefficients: Any,
    log_blowup: int = 0,
    *,
    order: str = "storage",
    check: bool = False,
    device: str = "gpu",
) -> Any:
    """Each column's polynomial on the domain that is 2^log_blowup times as long as the column."""
    x = operand(coefficients, device)
    log_n = rules.column_log_size("coefficients", x.shape, x.dtype, allow_one_word=True)
    return _map("evaluate", x, log_n, device, order=order, check=check, log_blowup=log_blowup)


def interpolate(
    values: Any, *, order: str = "storage", check: bool = False, device: str = "gpu"
) -> Any:
    """The coefficients of each column."""
    x = operand(values, device)
    log_n = rules.column_log_size("values", x.shape, x.dtype)
    return _map("interpolate", x, log_n, device, order=order, check=check)


def lde(
    values: Any,
    log_blowup: int,
    *,
    order: str = "storage",
    check: bool = False,
    device: str = "gpu",
) -> Any:
    """The low-degree extension of each column."""
    x = operand(values, device)
    log_n = rules.column_log_size("values", x.shape, x.dtype)
    return _map("lde", x, log_n, device, order=order, check=check, log_blowup=log_blowup)


def _map(name: str, x: Any, log_n: int, device: str, **options: Any) -> Any:
    rules.check_order(options["order"])
    shape = (*x.shape[:-1], 1 << rules.extended_log_size(log_n, options.get("log_blowup", 0)))
    function = getattr(reference.circle if device == "cpu" else circle, name)
    return map_batches(function, options, [x], {x.ndim - 1}, shape, x.dtype, device)
