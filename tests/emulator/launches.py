"""The driver's functions in ``cdefs/cuda.h``, which are called through cffi."""

import math
import struct

from tests.emulator.driver import result_of
from tests.emulator.faults import require
from tests.emulator.libraries import Double

_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_LARGEST_BLOCK = (1024, 1024, 64)
_ATTRIBUTE = struct.Struct("I4x3I52x")  # A CUlaunchAttribute.
_CLUSTER_DIMENSION = 4


class Launches(Double):
    name = "cuda"

    def __init__(self, contexts, streams, memory, driver):
        super().__init__()
        self._contexts = contexts
        self._streams = streams
        self._memory = memory
        self._functions = driver.functions
        self._executables = driver.executables
        self._driver = driver

    def status(self, name):
        return result_of(name or "INVALID_VALUE")

    def cuCtxGetId(self, context, number):
        number[0] = self._contexts.find(context).id

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        function = self._functions[function]
        self._contexts.require_current(function.context, "a kernel")
        stream = self._streams.find_current(int(self.ffi.cast("uintptr_t", config.hStream)))
        kernel, ordinal = function.kernel, function.context.ordinal
        grid = (config.gridDimX, config.gridDimY, config.gridDimZ)
        block = (config.blockDimX, config.blockDimY, config.blockDimZ)
        for sizes, limits in ((grid, _LARGEST_GRID), (block, _LARGEST_BLOCK)):
            fits = all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True))
            require(fits, f"grid {grid} with block {block} is out of range")
        bound = kernel.max_threads
        require(math.prod(block) <= bound, f"block {block} exceeds the launch bound of {bound}")
        require(not parameters, "kernelParams is not emulated")
        cluster = self._cluster(config, grid, function.cluster_blocks)
        shared, allowed = config.sharedMemBytes, function.shared_bytes
        require(shared <= allowed, f"{shared} bytes of shared memory, where {allowed} are allowed")
        arguments = self._arguments(extra, kernel.argument_bytes)
        self._streams.submit(
            stream,
            kernel.title,
            lambda: kernel.run(grid, block, shared, arguments, self._memory, ordinal, cluster),
        )

    def cuGraphLaunch(self, executable, stream):
        stream = self._streams.find_current(int(self.ffi.cast("uintptr_t", stream)))
        self._streams.outside_capture(stream)
        for name, work in self._executables[executable].work:
            self._streams.submit(stream, name, work)

    def cuCtxSetCurrent(self, context):
        self._driver.cuCtxSetCurrent(context)

    def cuMemcpyHtoDAsync_v2(self, target, source, nbytes, stream):
        self._driver.cuMemcpyHtoDAsync(target, source, nbytes, stream)

    def cuMemcpyDtoHAsync_v2(self, target, source, nbytes, stream):
        self._driver.cuMemcpyDtoHAsync(target, source, nbytes, stream)

    def cuEventRecord(self, event, stream):
        self._driver.cuEventRecord(event, stream)

    def cuStreamWaitEvent(self, stream, event, flags):
        self._driver.cuStreamWaitEvent(stream, event, flags)

    def cuStreamIsCapturing(self, stream, status):
        status[0] = self._driver.cuStreamIsCapturing(stream)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        mode[0], self._contexts.capture_mode = self._contexts.capture_mode, mode[0]

    def cuEventSynchronize(self, event):
        self._driver.cuEventSynchronize(event)

    def _cluster(self, config, grid, most):
        if not config.numAttrs:
            return 1, 1, 1
        first = self.ffi.buffer(self.ffi.cast("char *", config.attrs), _ATTRIBUTE.size)
        kind, *cluster = _ATTRIBUTE.unpack(first)
        is_known = (config.numAttrs, kind) == (1, _CLUSTER_DIMENSION)
        require(is_known, "no launch attribute is emulated but the cluster's dimensions")
        divides = all(part and not size % part for size, part in zip(grid, cluster, strict=True))
        require(divides, f"grid {grid} is not a multiple of cluster {cluster}")
        require(math.prod(cluster) <= most, f"cluster {cluster} has more than {most} blocks")
        return tuple(cluster)

    def _arguments(self, extra, expected):
        ffi = self.ffi
        if not extra:
            require(not expected, "there are no arguments")
            return b""
        words = ffi.cast("uintptr_t *", extra)
        require((words[0], words[2], words[4]) == (1, 2, 0), "extra is not {1, data, 2, &size, 0}")
        size = ffi.cast("size_t *", words[3])[0]
        require(size == expected, f"{size} bytes of arguments for a kernel that takes {expected}")
        return ffi.buffer(ffi.cast("char *", words[1]), size)[:]
