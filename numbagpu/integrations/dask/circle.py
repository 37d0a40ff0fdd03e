"""``numbagpu.circle``'s transforms of Dask arrays. The last axis, a column, is in one chunk.

The functions take their namesakes' arguments, but for the outputs and ``stream``. With
``device="cpu"`` they run ``numbagpu.reference`` on host chunks.
"""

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
    """Lazily evaluates each column's polynomial. A column must be in one chunk.

    See Also
    --------
    numbagpu.circle.evaluate

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8), "uint32"), chunks=(2, -1))
    >>> ngd.circle.evaluate(x, log_blowup=2).chunks
    ((2, 2), (32,))
    """
    return _map("evaluate", coefficients, device, order=order, check=check, log_blowup=log_blowup)


def interpolate(
    values: Any, *, order: str = "storage", check: bool = False, device: str = "gpu"
) -> Any:
    """The lazy coefficients of each column, which must be in one chunk.

    See Also
    --------
    numbagpu.circle.interpolate

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8), "uint32"), chunks=(2, -1))
    >>> ngd.circle.interpolate(x).chunks
    ((2, 2), (8,))
    """
    return _map("interpolate", values, device, order=order, check=check)


def lde(
    values: Any,
    log_blowup: int,
    *,
    order: str = "storage",
    check: bool = False,
    device: str = "gpu",
) -> Any:
    """The lazy low-degree extension of each column, which must be in one chunk.

    See Also
    --------
    numbagpu.circle.lde

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8), "uint32"), chunks=(2, -1))
    >>> ngd.circle.lde(x, 1).chunks
    ((2, 2), (16,))
    """
    return _map("lde", values, device, order=order, check=check, log_blowup=log_blowup)


def _map(name: str, columns: Any, device: str, **options: Any) -> Any:
    x, role = operand(columns, device), "coefficients" if name == "evaluate" else "values"
    log_n = rules.column_log_size(role, x.shape, x.dtype, allow_one_word=name == "evaluate")
    rules.check_order(options["order"])
    shape = (*x.shape[:-1], 1 << rules.extended_log_size(log_n, options.get("log_blowup", 0)))
    function = getattr(reference.circle if device == "cpu" else circle, name)
    return map_batches(function, options, [x], {x.ndim - 1}, shape, x.dtype, device)
