"""NVTX ranges around public calls, for Nsight Systems and Nsight Compute.

Enabling them rebinds the public names to wrappers, so until then they cost a call nothing.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numbagpu.core import forks
from numbagpu.core.errors import MissingLibraryError

__all__ = ["enable_nvtx"]

DOMAIN = "numbagpu"

# Every function in these modules' ``__all__`` gets a range, except those that do no work.
_MODULES = ("numbagpu", "numbagpu.circle", "numbagpu.fft", "numbagpu.htj2k", "numbagpu.signal")
_IDLE = {
    *("device_info", "enable_nvtx", "graphed", "is_available", "launch_dims", "stream"),
    *("can_cast", "finfo", "iinfo", "isdtype", "result_type"),
    *("broadcast_arrays", "broadcast_to", "expand_dims", "flip", "matrix_transpose", "moveaxis"),
    *("permute_dims", "squeeze", "unstack"),
    *("fft.block_fft", "fft.fhtoffset", "fft.next_fast_len", "fft.prev_fast_len"),
    *("htj2k.limits", "htj2k.set_limits", "htj2k.set_threads"),
}
_METHODS = {
    "numbagpu:Array": (
        *("__setitem__", "astype", "conj", "copy", "item"),
        *("copy_to_device", "copy_to_host"),
    ),
    "numbagpu:Contraction": ("__init__", "__call__", "execute"),
    "numbagpu:Graph": ("launch",),
    "numbagpu.circle.pcs:MerkleTree": ("__init__", "open"),
    "numbagpu.circle.pcs:Prover": ("commit", "prove"),
    "numbagpu.fft:Plan": ("__init__", "execute"),
    "numbagpu.htj2k:Decoding": ("finish",),
    "numbagpu.htj2k:Dispatch": ("finish",),
    "numbagpu.htj2k:Image": ("read", "read_regions"),
}

_Call = tuple[Any, str, str]  # Its module or class, its attribute there, and its range's name.


class _Thread(threading.local):
    is_in_call = False


_thread = _Thread()
_enabling = forks.lock()
_nvtx: Any = None  # The package, once ranges are enabled.
_waiting: list[_Call] = []


def enable_nvtx() -> None:
    """From now on, each public call is an NVTX range in the domain "numbagpu".

    A function that was already imported by name stays as it was. Setting ``NUMBAGPU_NVTX=1``
    enables the ranges as numbagpu is imported, and so covers those too. They cannot be turned off.

    Raises
    ------
    MissingLibraryError
        If the ``nvtx`` package is not installed.

    Examples
    --------
    >>> ng.enable_nvtx()
    >>> x = ng.zeros(4)  # Nsight Systems shows a range named "zeros".
    """
    global _nvtx
    try:
        import nvtx
    except ImportError as error:
        raise MissingLibraryError(
            "NVTX ranges were asked for, by NUMBAGPU_NVTX or enable_nvtx, but the nvtx package "
            "could not be imported; install it with: pip install nvtx"
        ) from error
    with _enabling:
        if _nvtx is None:
            _wrap([*_calls(), *_waiting], nvtx)
            _nvtx = nvtx


def cover(calls: Iterable[_Call]) -> None:
    """Adds the calls of an integration, which only its user may import."""
    with _enabling:
        if _nvtx is None:
            _waiting.extend(calls)
        else:
            _wrap(calls, _nvtx)


def _wrap(calls: Iterable[_Call], nvtx: Any) -> None:
    for owner, attribute, name in calls:
        wrapper = _in_range(function := getattr(owner, attribute), name, nvtx)
        if inspect.ismodule(owner):  # Pickle must find each of these very objects under its name.
            wrapper.__module__, wrapper.__qualname__ = owner.__name__, attribute
            function.__module__ = function.__globals__["__name__"]
        setattr(owner, attribute, wrapper)


def _calls() -> Iterator[_Call]:
    for module in map(importlib.import_module, _MODULES):
        for attribute in module.__all__:
            name = f"{module.__name__}.{attribute}".removeprefix("numbagpu.")
            if name not in _IDLE and inspect.isfunction(getattr(module, attribute)):
                yield module, attribute, name
    for path, methods in _METHODS.items():
        home, _, title = path.partition(":")
        owner = getattr(importlib.import_module(home), title)
        for method in methods:
            yield owner, method, f"{title}.{method}"
    yield importlib.import_module("numbagpu.fft"), "__ua_function__", "scipy.fft"
    yield importlib.import_module("numbagpu.graphs.graphed")._Graphed, "__call__", "graphed"


def _in_range(function: Callable[..., Any], name: str, nvtx: Any) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _thread.is_in_call:  # One public call that is built on another is still one range.
            return function(*args, **kwargs)
        nvtx.push_range(name, domain=DOMAIN)
        try:
            _thread.is_in_call = True
            return function(*args, **kwargs)
        finally:
            _thread.is_in_call = False
            nvtx.pop_range(domain=DOMAIN)

    return wrapper
