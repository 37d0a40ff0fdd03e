"""The exceptions that are not about arguments. Bad arguments raise what NumPy would."""

from __future__ import annotations

import importlib
import sys
import warnings
from typing import Any

__all__ = [
    "CaptureError",
    "Error",
    "MissingLibraryError",
    "NoDeviceError",
    "OutOfMemoryError",
    "VendorError",
]


class Error(Exception):
    """Base class of numbagpu's own exceptions. Bad arguments raise what NumPy would instead.

    Examples
    --------
    >>> issubclass(ng.OutOfMemoryError, ng.Error)
    True
    """

    __module__ = "numbagpu"  # Which is what a pickle names. Each public subclass sets its own.

    def __reduce__(self) -> tuple[Any, ...]:
        """Also keeps tblib, which Dask uses, from a ``__new__`` that a MemoryError refuses."""
        return _public_class(self), self.args, self.__dict__


class NoDeviceError(Error):
    """There is no usable CUDA device.

    The driver, a device or numba-cuda is missing, or the process was forked after CUDA's first use.

    Examples
    --------
    >>> try:
    ...     x = ng.zeros(2)
    ... except ng.NoDeviceError:
    ...     x = ng.reference.zeros(2)
    >>> x.shape
    (2,)
    """

    __module__ = "numbagpu"

    @classmethod
    def because(cls, cause: str) -> NoDeviceError:
        """The error with a message that gives the remedies.

        Parameters
        ----------
        cause : str
            What is missing.

        Returns
        -------
        NoDeviceError
            The error, to be raised.
        """
        return cls(
            f"no usable CUDA device: {cause}. Run `numbagpu info` for details, "
            "or use numbagpu.reference for the same functions on NumPy arrays"
        )


class MissingLibraryError(Error):
    """An NVIDIA library is absent or too old. The message has the command that installs it.

    Examples
    --------
    >>> x = ng.zeros(4)
    >>> try:
    ...     spectrum = ng.to_host(ng.fft.rfft(x))
    ... except ng.MissingLibraryError:
    ...     spectrum = np.fft.rfft(ng.to_host(x))
    >>> spectrum.shape
    (3,)
    """

    __module__ = "numbagpu"


class VendorError(Error):
    """A call into the driver or an NVIDIA library failed.

    After a kernel's fault, in any library, every later call of the process raises this.

    Attributes
    ----------
    call : str
        The C function that failed.
    status : int
        What it returned.
    name : str
        The vendor's name for that status.

    Examples
    --------
    >>> print(ng.VendorError("cuLaunchKernelEx", 1, "CUDA_ERROR_INVALID_VALUE"))
    cuLaunchKernelEx failed with CUDA_ERROR_INVALID_VALUE (status 1)
    """

    __module__ = "numbagpu"

    def __init__(self, call: str, status: int, name: str) -> None:
        super().__init__(f"{call} failed with {name} (status {status})")
        self.call = call
        self.status = status
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return _public_class(self), (self.call, self.status, self.name), self.__dict__


class OutOfMemoryError(Error, MemoryError):
    """Device memory ran out, even after everything cached was released. It is a `MemoryError`.

    Examples
    --------
    >>> ng.empty(1 << 50, "uint8")
    Traceback (most recent call last):
    numbagpu.OutOfMemoryError: ...
    """

    __module__ = "numbagpu"


class CaptureError(Error):
    """A graph was misused, or a call cannot be part of the graph that is being captured.

    Examples
    --------
    >>> x = ng.zeros(1)
    >>> with ng.Graph():
    ...     x.item()  # It would have to wait.
    Traceback (most recent call last):
    numbagpu.CaptureError: ...
    """

    __module__ = "numbagpu"


def _public_class(error: Error) -> type:
    """Internal subclasses may move or go, so a pickle names the one that a package exports."""
    return next(
        kind
        for kind in type(error).__mro__
        if not kind.__module__.startswith("numbagpu.")
        or hasattr(importlib.import_module(kind.__module__), "__path__")
    )


def warn(warning: Warning) -> None:
    """Blames the first caller outside numbagpu."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("numbagpu."):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
