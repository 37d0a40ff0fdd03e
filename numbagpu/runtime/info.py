"""Facts about the device."""

from __future__ import annotations

import dataclasses

from numbagpu.bindings import compatibility, driver
from numbagpu.core.errors import NoDeviceError
from numbagpu.runtime.devices import initialize

_DPX_GENERATIONS = (9, 10)  # The driver has no attribute for it.


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    """Sizes are in bytes. ``shared_memory_per_block`` is the most that a kernel can opt in to."""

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
    """Whether it has the tensor memory accelerator, which does bulk asynchronous copies."""
    has_dpx: bool
    """Whether the DPX instructions, such as a fused add and minimum, are in hardware."""
    driver_version: str


def is_available() -> bool:
    """Whether there is a CUDA device to run on. It makes no context."""
    try:
        initialize()
    except NoDeviceError:
        return False
    return any(compatibility.device_problem(k) is None for k in range(driver.device_count()))


def device_info() -> DeviceInfo:
    """Describes this thread's current device."""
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
