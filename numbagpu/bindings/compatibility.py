"""Refuses a driver or a device that does not suit the installed CUDA packages.

Left alone, each of these would fail much later, inside a compiler or a vendor's library.
"""

from __future__ import annotations

from numbagpu.bindings import driver
from numbagpu.core.errors import NoDeviceError
from numbagpu.jit.availability import HAVE_NUMBA_CUDA

_CUDA_13 = 13000
_TURING = (7, 5)  # The oldest that CUDA 13 compiles for.
_BLACKWELL, _FIRST_FOR_BLACKWELL = (10, 0), 12080
# The two generations' wheels can lie side by side, and then CUDA 13's are the ones loaded.
_USE_CUDA_12 = "install numbagpu with its cu12 extra in an environment without CUDA 13 packages"


def check_installation() -> None:
    """The driver must have been initialized."""
    found = driver.version()
    if not HAVE_NUMBA_CUDA:
        has_old_card = any(_capability(k) < _TURING for k in range(driver.device_count()))
        extra = "cu12" if found < _CUDA_13 or has_old_card else "cu13"
        raise NoDeviceError.because(
            f"NVIDIA's libraries are not installed; install numbagpu with its {extra} extra"
        )
    if found < _CUDA_13 <= max(_bindings_version(), _toolkit_version()):
        raise NoDeviceError.because(
            f"the installed packages are for CUDA 13, but the driver is for CUDA {dotted(found)}; "
            f"update the driver to release 580 or newer, or {_USE_CUDA_12}"
        )


def check_device(ordinal: int) -> None:
    if problem := device_problem(ordinal):
        raise NoDeviceError.because(f"{driver.device_name(ordinal)} (device {ordinal}) {problem}")


def device_problem(ordinal: int) -> str | None:
    """Why we cannot use the device, and the remedy."""
    if not driver.device_attribute(ordinal, "MEMORY_POOLS_SUPPORTED"):
        return (
            "has no stream-ordered memory pools; if it is a virtual GPU, have unified memory "
            "enabled for it, and otherwise choose another device with CUDA_VISIBLE_DEVICES"
        )
    capability = _capability(ordinal)
    if capability < _TURING and _toolkit_version() >= _CUDA_13:
        remedy = _USE_CUDA_12
    elif capability >= _BLACKWELL and _toolkit_version() < _FIRST_FOR_BLACKWELL:
        remedy = f"install numbagpu with CUDA {dotted(_FIRST_FOR_BLACKWELL)} or newer"
    else:
        return None
    return (
        f"has compute capability {capability[0]}.{capability[1]}, "
        f"for which CUDA {dotted(_toolkit_version())} cannot compile; {remedy}"
    )


def dotted(version: int) -> str:
    """One of CUDA's version numbers as it is written: 12080 is 12.8."""
    return f"{version // 1000}.{version % 1000 // 10}"


def _capability(ordinal: int) -> tuple[int, int]:
    return (
        driver.device_attribute(ordinal, "COMPUTE_CAPABILITY_MAJOR"),
        driver.device_attribute(ordinal, "COMPUTE_CAPABILITY_MINOR"),
    )


def _bindings_version() -> int:
    return int(driver.api().CUDA_VERSION)


def _toolkit_version() -> int:
    """The runtime's, which numba-cuda has loaded already and which comes with the compiler."""
    from cuda.bindings import runtime

    return int(runtime.getLocalRuntimeVersion()[1])
