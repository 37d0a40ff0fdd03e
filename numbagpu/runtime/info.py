"""Facts about the device."""

from __future__ import annotations

import dataclasses

from numbagpu.bindings import compatibility, driver
from numbagpu.core.errors import NoDeviceError
from numbagpu.runtime.devices import initialize

__all__ = ["DeviceInfo", "device_info", "is_available"]

_DPX_GENERATIONS = (9, 10)  # The driver has no attribute for it.


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    """What `device_info` reports. Sizes are in bytes.

    Attributes
    ----------
    name : str
        The product's name.
    ordinal : int
        The device's number among those that the process can see.
    compute_capability : tuple of int
        The major and the minor version.
    multiprocessors : int
        The number of streaming multiprocessors.
    total_memory, l2_bytes : int
        The sizes of global memory and of the L2 cache.
    shared_memory_per_block : int
        The most that a kernel can opt in to.
    shared_memory_per_multiprocessor : int
        What the blocks that run together on a multiprocessor share.
    has_clusters : bool
        Whether `launch` can group blocks into clusters.
    has_tma : bool
        Whether it has the tensor memory accelerator, which does bulk asynchronous copies.
    has_dpx : bool
        Whether the DPX instructions, such as a fused add and minimum, are in hardware.
    driver_version : str
        The newest CUDA version that the driver supports, such as "13.0".

    Examples
    --------
    >>> info = ng.device_info()
    >>> info.shared_memory_per_block <= info.shared_memory_per_multiprocessor
    True
    """

    __module__ = "numbagpu"  # Which is what a pickle names.

    name: str
    ordinal: int
    compute_capability: tuple[int, int]
    multiprocessors: int
    total_memory: int
    l2_bytes: int
    shared_memory_per_block: int
    shared_memory_per_multiprocessor: int
    has_clusters: bool
    has_tma: bool
    has_dpx: bool
    driver_version: str


def is_available() -> bool:
    """Whether there is a CUDA device to run on.

    It makes no context, but it initialises the driver, which a child forked later cannot use.

    Returns
    -------
    bool
        False if the driver, a device or numba-cuda is missing, and in such a child.

    Examples
    --------
    >>> xp = ng if ng.is_available() else ng.reference
    >>> xp.to_host(xp.zeros(2))
    array([0., 0.])
    """
    try:
        initialize()
    except NoDeviceError:
        return False
    return any(compatibility.device_problem(k) is None for k in range(driver.device_count()))


def device_info() -> DeviceInfo:
    """Describes this thread's current device.

    Returns
    -------
    DeviceInfo
        Its name, sizes and features.

    Raises
    ------
    NoDeviceError
        If there is no usable device.

    Examples
    --------
    >>> ng.device_info().multiprocessors > 0
    True
    """
    initialize()
    ordinal = driver.current_ordinal() or 0
    compatibility.check_device(ordinal)

    def attribute(name: str) -> int:
        return driver.device_attribute(ordinal, name)

    return DeviceInfo(
        name=driver.device_name(ordinal),
        ordinal=ordinal,
        compute_capability=(
            attribute("COMPUTE_CAPABILITY_MAJOR"),
            attribute("COMPUTE_CAPABILITY_MINOR"),
        ),
        multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
        total_memory=driver.device_memory(ordinal),
        l2_bytes=attribute("L2_CACHE_SIZE"),
        shared_memory_per_block=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        shared_memory_per_multiprocessor=attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        has_clusters=bool(attribute("CLUSTER_LAUNCH")),
        has_tma=bool(attribute("TENSOR_MAP_ACCESS_SUPPORTED")),
        has_dpx=attribute("COMPUTE_CAPABILITY_MAJOR") in _DPX_GENERATIONS,
        driver_version=compatibility.dotted(driver.version()),
    )
