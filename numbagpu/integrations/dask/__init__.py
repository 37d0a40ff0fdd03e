"""Lazy Dask arrays whose chunks are on the workers' devices. Dask does all the scheduling."""

try:
    import dask.array  # noqa: F401
except ImportError as error:
    raise ImportError(
        "numbagpu.integrations.dask needs Dask: pip install 'dask[array,distributed]', "
        "which is numbagpu's extra `dask`",
        name="dask",
    ) from error

from numbagpu.arrays import array as _array  # noqa: F401  The hooks need the class.
from numbagpu.arrays import dask_hooks as _hooks
from numbagpu.core import publishing as _publishing
from numbagpu.integrations.dask import circle, fft
from numbagpu.integrations.dask.images import decode_stack
from numbagpu.integrations.dask.transfers import DeviceChunk, device_meta, to_device, to_host

__all__ = ["circle", "decode_stack", "device_meta", "fft", "to_device", "to_host"]

_hooks.register()

_publishing.publish(globals(), DeviceChunk)
