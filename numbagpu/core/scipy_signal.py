"""Reaches ``scipy.signal``, which is optional and takes a second to import."""

from __future__ import annotations

from typing import Any

from numbagpu.core.errors import MissingLibraryError


def scipy_signal(needed_by: str) -> Any:
    try:
        import scipy.signal
    except ImportError as error:
        raise MissingLibraryError(
            f"{needed_by} needs SciPy; install it with: pip install scipy"
        ) from error
    return scipy.signal


def without_suffix(window: Any, suffix: str) -> Any:
    """A window's name, or its tuple, without a suffix that SciPy has known only since 1.17."""
    if isinstance(window, tuple) and window:
        return (without_suffix(window[0], suffix), *window[1:])
    return window.removesuffix(suffix) if isinstance(window, str) else window
