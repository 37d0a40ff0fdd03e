"""The exceptions that are not about arguments. Bad arguments raise what NumPy would."""

from __future__ import annotations

from typing import Any


class Error(Exception):
    """Base class of numbagpu's own exceptions."""


class NoDeviceError(Error):
    """There is no usable CUDA device."""

    @classmethod
    def because(cls, cause: str) -> NoDeviceError:
        return cls(
            f"no usable CUDA device: {cause}. Run `numbagpu info` for details, "
            "or use numbagpu.reference for the same functions on NumPy arrays"
        )


class MissingLibraryError(Error):
    """An NVIDIA library is absent or too old. The message has the command that installs it."""


class VendorError(Error):
    """A call into the driver or an NVIDIA library failed."""

    def __init__(self, call: str, status: int, name: str) -> None:
        super().__init__(f"{call} failed with {name} (status {status})")
        self.call = call
        self.status = status
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.call, self.status, self.name), self.__dict__


class OutOfMemoryError(Error, MemoryError):
    """Device memory ran out, even after everything cached was released."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Or tblib, which Dask's workers use, would call a ``__new__`` that Python refuses."""
        return type(self), self.args, self.__dict__


class CaptureError(Error):
    """A call is not allowed in the current state of a stream capture."""
