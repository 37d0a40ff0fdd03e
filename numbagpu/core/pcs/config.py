"""The parameters on which a prover and a verifier agree."""

from __future__ import annotations

import dataclasses

from numbagpu.core.circle_rules import MAX_LOG_SIZE
from numbagpu.core.pcs.arguments import in_range

__all__ = ["Config"]

PUBLIC_MODULE = "numbagpu.circle.pcs"
MOST_QUERIES = 1 << 16
_RANGES = {
    "log_blowup": (1, 16),
    "n_queries": (1, MOST_QUERIES),
    "pow_bits": (0, 32),
    "log_last_layer": (0, 10),
    "fold_step": (1, MAX_LOG_SIZE - 1),
    "lifting_log_size": (2, MAX_LOG_SIZE),
}


@dataclasses.dataclass(frozen=True)
class Config:
    """The parameters of a proof. The defaults are those of StarkWare's Cairo prover.

    stwo rates a proof at ``pow_bits + log_blowup * n_queries`` bits of security, which is 96 here.

    Parameters
    ----------
    log_blowup : int, default 1
        From 1 to 16. A column is extended to 2^log_blowup times its length.
    n_queries : int, default 70
        From 1 to 65,536: the number of positions that are drawn.
    pow_bits : int, default 26
        From 0 to 32: the bits of proof of work.
    log_last_layer : int, default 0
        From 0 to 10. FRI ends with 2^log_last_layer coefficients.
    fold_step : int, default 1
        The number of folds between two of FRI's commitments.
    lifting_log_size : int, optional
        Up to 30: the height of every tree. By default a tree is as high as its columns need.

    Raises
    ------
    ValueError
        If a parameter is out of its range.

    Examples
    --------
    >>> ng.circle.pcs.Config(log_blowup=2, n_queries=35).pow_bits
    26
    """

    log_blowup: int = 1
    n_queries: int = 70
    pow_bits: int = 26
    log_last_layer: int = 0
    fold_step: int = 1
    lifting_log_size: int | None = None

    def __post_init__(self) -> None:
        """Refuse what is out of range, and turn NumPy's integers into Python's."""
        for name, bounds in _RANGES.items():
            if (value := getattr(self, name)) is not None or name != "lifting_log_size":
                object.__setattr__(self, name, in_range(name, value, *bounds))


Config.__module__ = PUBLIC_MODULE  # Only now, since a dataclass looks for its module.
