"""The names of windows, for ``signal`` and for its reference."""

from __future__ import annotations

from typing import Any


def without_suffix(window: Any, suffix: str) -> Any:
    """A window's name, or its tuple, without a suffix that SciPy has known only since 1.17."""
    if isinstance(window, tuple) and window:
        return (without_suffix(window[0], suffix), *window[1:])
    return window.removesuffix(suffix) if isinstance(window, str) else window
