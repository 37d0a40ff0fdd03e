"""The driver's functions, with the arguments and results that cuda-bindings gives them."""

import ctypes
import types
import weakref

from cuda.bindings import driver as real

from tests.emulator import contexts
from tests.emulator.contexts import Handles, check_ordinal
from tests.emulator.faults import Fault, Refusal, require
from tests.emulator.kernels import images
from tests.emulator.memory import Pool
from tests.emulator.pinned import Pinned
from tests.emulator.streams import Event

# Those of an H100.
_ATTRIBUTES = {
    "CLUSTER_LAUNCH": 1,
    "COMPUTE_CAPABILITY_MAJOR": contexts.COMPUTE_CAPABILITY[0],
    "COMPUTE_CAPABILITY_MINOR": contexts.COMPUTE_CAPABILITY[1],
    "L2_CACHE_SIZE": 50 << 20,
    "MAX_SHARED_MEMORY_PER_BLOCK": 48 << 10,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 << 10,
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 228 << 10,
    "MAX_THREADS_PER_BLOCK": 1024,
    "MEMORY_POOLS_SUPPORTED": 1,
    "MULTIPROCESSOR_COUNT": 132,
    "TENSOR_MAP_ACCESS_SUPPORTED": 1,
    "WARP_SIZE": 32,
}
_NON_BLOCKING = 1


def gives(wrapper):
    """Marks a function that returns a value of this type after its status."""

    def mark(function):
        function.wrapper = wrapper
        return function

    return mark


class Several(tuple):
    """A function's results, where it has more than one."""


class _UserObject:
    """Its destructor runs once no graph holds it."""


def result_of(status):
    if isinstance(status, str):
        return getattr(real.CUresult, "CUDA_ERROR_" + status.removeprefix("CUDA_ERROR_"))
    return status


class Api:
    """Stands in for the module ``cuda.bindings.driver``, whose types it passes through."""

    def __init__(self, monitor, driver):
        self._monitor = monitor
        self._driver = driver

    def __getattr__(self, name):
        if name.startswith("CU") or name.endswith("_t"):
            return getattr(real, name)
        function = getattr(self._driver, name)
        wrapper = getattr(function, "wrapper", None)

        def call(*args):
            try:
                with self._monitor.call(name):
                    value = function(*args)
            except (Refusal, Fault) as error:
                if error.status is None:
                    raise
                return (result_of(error.status), None)[: 2 if wrapper else 1]
            success = real.CUresult.CUDA_SUCCESS
            if isinstance(value, Several):
                return success, *value
            return (success, wrapper(value)) if wrapper else (success,)

        setattr(self, name, call)
        return call


class Driver:
    def __init__(self, contexts, streams, memory):
        self._contexts = contexts
        self._streams = streams
        self._memory = memory
        self._user_objects = {}
        self.pinned = Pinned()
        self.modules = Handles("module", 0xA_0000_0000)
        self.functions = Handles("function", 0xF_0000_0000)
        self.graphs = Handles("graph", 0xB_0000_0000)
        self.executables = Handles("executable graph", 0xB_8000_0000)

    # Devices and contexts

    def cuInit(self, flags):
        require(flags == 0, "flags must be 0", "INVALID_VALUE")

    @gives(int)
    def cuDriverGetVersion(self):
        return 13000

    @gives(int)
    def cuDeviceGetCount(self):
        return contexts.DEVICE_COUNT

    @gives(bytes)
    def cuDeviceGetName(self, length, ordinal):
        check_ordinal(int(ordinal))
        return b"Emulated GPU\0".ljust(length)

    @gives(int)
    def cuDeviceTotalMem(self, ordinal):
        check_ordinal(int(ordinal))
        return self._memory.capacity

    @gives(int)
    def cuDeviceGetAttribute(self, attribute, ordinal):
        check_ordinal(int(ordinal))
        return _ATTRIBUTES[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    @gives(real.CUcontext)
    def cuDevicePrimaryCtxRetain(self, ordinal):
        return self._contexts.retain(int(ordinal)).handle

    @gives(int)
    def cuCtxGetId(self, context):
        return self._contexts.find(int(context or 0)).id

    @gives(real.CUdevice)
    def cuCtxGetDevice(self):
        return self._contexts.find(0).ordinal

    @gives(real.CUcontext)
    def cuCtxGetCurrent(self):
        return self._contexts.current_handle()

    def cuCtxSetCurrent(self, context):
        self._contexts.stack[-1:] = [int(context)] if int(context) else []

    def cuCtxPushCurrent(self, context):
        require(int(context), "a null context is pushed", "INVALID_VALUE")
        self._contexts.stack.append(int(context))

    @gives(real.CUcontext)
    def cuCtxPopCurrent(self):
        require(self._contexts.stack, "the context stack is empty", "INVALID_CONTEXT")
        return self._contexts.stack.pop()

    def cuCtxSynchronize(self):
        self._streams.outside_capture(*self._streams.capturing_in(self._contexts.current()))
        self._streams.wait(self._streams.ahead_in(self._contexts.current()))
        self._memory.trim_to_thresholds()

    # Streams and events

    @gives(real.CUstream)
    def cuStreamCreate(self, flags):
        return self._streams.create(blocking=not flags & _NON_BLOCKING)

    def cuStreamDestroy(self, stream):
        self._streams.created.remove(int(stream))

    @gives(int)
    def cuStreamGetId(self, stream):
        return self._uncaptured(stream).id

    @gives(int)
    def cuStreamGetFlags(self, stream):
        return 0 if self._streams.find(int(stream)).blocking else _NON_BLOCKING

    @gives(real.CUcontext)
    def cuStreamGetCtx(self, stream):
        return self._streams.find(int(stream)).context.handle

    def cuStreamQuery(self, stream):
        if self._streams.ahead_of(self._uncaptured(stream)):
            raise Refusal("NOT_READY")

    def cuStreamSynchronize(self, stream):
        self._streams.unsafe_call()
        self._streams.wait(self._streams.ahead_of(self._uncaptured(stream)))
        self._memory.trim_to_thresholds()

    def cuStreamWaitEvent(self, stream, event, flags):
        self._streams.advance(self._uncaptured(stream), self._event(event).stalls)

    @gives(real.CUevent)
    def cuEventCreate(self, flags):
        return self._streams.events.add(Event(self._contexts.current(), has_timing=not flags))

    def cuEventDestroy(self, event):
        self._streams.events.remove(int(event))

    def cuEventRecord(self, event, stream):
        event, stream = self._event(event), self._uncaptured(stream)
        message = "the event and the stream belong to different contexts"
        require(event.context is stream.context, message, "INVALID_HANDLE")
        event.stalls = self._streams.advance(stream)

    def cuCtxRecordEvent(self, context, event):
        context = self._contexts.find(int(context))
        self._streams.outside_capture(*self._streams.capturing_in(context))
        self._event(event).stalls = self._streams.ahead_in(context)

    @gives(float)
    def cuEventElapsedTime(self, start, end):
        """Always a millisecond."""
        for event in (start, end):
            require(self._event(event).has_timing, "the event has no timing", "INVALID_HANDLE")
            self.cuEventQuery(event)
        return 1.0

    def cuEventQuery(self, event):
        self._streams.unsafe_call()
        if not self._streams.is_reached(self._event(event).stalls):
            raise Refusal("NOT_READY")

    def cuEventSynchronize(self, event):
        self._streams.unsafe_call()
        self._streams.wait(self._event(event).stalls)
        self._memory.trim_to_thresholds()

    def _uncaptured(self, handle):
        """Stricter than the driver, which lets events fork a capture and allocations join it."""
        stream = self._streams.find(int(handle))
        self._streams.outside_capture(stream)
        return stream

    def _event(self, handle):
        return self._streams.events[int(handle)]

    # Memory

    @gives(real.CUmemoryPool)
    def cuMemPoolCreate(self, properties):
        ordinal = check_ordinal(properties.location.id)
        return self._memory.pools.add(Pool(self._contexts.retain(ordinal), ordinal))

    def cuMemPoolSetAttribute(self, pool, attribute, value):
        pool = self._memory.pools[int(pool)]
        if attribute.name == "CU_MEMPOOL_ATTR_RELEASE_THRESHOLD":
            require(isinstance(value, real.cuuint64_t), "the threshold must be a cuuint64_t")
            pool.threshold = int(value)
        else:
            require("_REUSE_" in attribute.name, f"{attribute.name} is not emulated")

    @gives(real.cuuint64_t)
    def cuMemPoolGetAttribute(self, pool, attribute):
        pool = self._memory.pools[int(pool)]
        return {
            "CU_MEMPOOL_ATTR_RELEASE_THRESHOLD": pool.threshold,
            "CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT": pool.reserved,
            "CU_MEMPOOL_ATTR_USED_MEM_CURRENT": pool.used,
        }[attribute.name]

    def cuMemPoolTrimTo(self, pool, keep):
        self._memory.pools[int(pool)].trim(keep)

    @gives(real.CUdeviceptr)
    def cuMemAllocFromPoolAsync(self, nbytes, pool, stream):
        self._streams.unsafe_call()
        self._uncaptured(stream)
        stream = self._streams.find_current(int(stream))
        allocation = self._memory.allocate(self._memory.pools[int(pool)], nbytes)
        self._streams.submit(stream, "allocation", lambda: self._memory.activate(allocation))
        return allocation.start

    def cuMemFreeAsync(self, address, stream):
        self._uncaptured(stream)
        stream = self._streams.find_current(int(stream))
        allocation = self._memory.claim_for_free(int(address))
        self._streams.submit(stream, "cuMemFreeAsync", lambda: self._memory.release(allocation))

    @gives(int)
    def cuPointerGetAttribute(self, attribute, address):
        is_ordinal = attribute.name == "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL"
        require(is_ordinal, f"{attribute.name} is not emulated")
        if (pages := self.pinned.owner(int(address))) and not pages.freed:
            return pages.context.ordinal
        allocation = self._memory.owner(int(address))
        if allocation is None:
            raise Refusal("INVALID_VALUE")
        return allocation.pool.ordinal

    @gives(int)
    def cuMemHostAlloc(self, nbytes, flags):
        self._streams.maybe_wait_for_device()
        return self.pinned.allocate(self._contexts.current(), nbytes)

    def cuMemFreeHost(self, address):
        self._streams.maybe_wait_for_device()
        self.pinned.free(int(address))

    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        """Pageable memory is read before the call returns, and pinned memory in stream order."""
        stream, pages = self._streams.find_current(int(stream)), self.pinned.owner(source)
        if not pages:
            self._streams.outside_capture(stream)
        staged = None if pages else bytes(_host_bytes(source, nbytes))

        def upload():
            device = self._memory.bytes_at(stream.context.ordinal, int(target), nbytes, "a write")
            device.data[:] = pages.at(source, nbytes).data if pages else staged

        if nbytes:
            self._streams.submit(stream, "cuMemcpyHtoDAsync", upload)

    def cuMemcpyDtoHAsync(self, target, source, nbytes, stream):
        """A copy to pageable memory makes the host wait."""
        stream, pages = self._streams.find_current(int(stream)), self.pinned.owner(target)

        def download():
            device = self._memory.bytes_at(stream.context.ordinal, int(source), nbytes, "a read")
            host = pages.at(target, nbytes).data if pages else _host_bytes(target, nbytes)
            host[:] = device.data

        if pages:
            self._streams.submit(stream, "cuMemcpyDtoHAsync", download)
            return
        self._streams.outside_capture(stream)
        self._streams.wait(self._streams.ahead_of(stream))
        if nbytes:
            download()

    # Graphs. Each is the list of its work.

    def cuStreamBeginCapture(self, stream, mode):
        stream = self._uncaptured(stream)
        require(not stream.blocking, "capturing a blocking stream would ban the default one")
        stream.recorded, stream.is_relaxed = [], mode.name.endswith("RELAXED")
        graph = types.SimpleNamespace(context=stream.context, work=stream.recorded, objects=[])
        stream.graph = self.graphs.add(graph)

    def cuStreamIsCapturing(self, stream):
        stream = self._streams.find(int(stream))
        return 0 if stream.recorded is None else 1 + stream.ruined

    def cuStreamGetCaptureInfo(self, stream):
        graph = self._streams.find(int(stream)).graph
        return Several((self.cuStreamIsCapturing(stream), graph, graph, [], [], 0))

    @gives(real.CUgraph)
    def cuStreamEndCapture(self, stream):
        stream = self._streams.find(int(stream))
        require(stream.recorded is not None, "the stream is not capturing", "ILLEGAL_STATE")
        ruined, stream.recorded, stream.ruined, stream.is_relaxed = stream.ruined, None, False, True
        if ruined:
            self.graphs.remove(stream.graph)
            raise Refusal("STREAM_CAPTURE_INVALIDATED")
        return stream.graph

    @gives(int)
    def cuUserObjectCreate(self, pointer, destroy, references, flags):
        require((references, flags) == (1, 1), "only one reference, and no synchronisation")
        token = _UserObject()
        weakref.finalize(token, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(int(destroy)), pointer)
        self._user_objects[id(token)] = token
        return id(token)

    def cuGraphRetainUserObject(self, graph, token, references, flags):
        require((references, flags) == (1, 1), "only moving the one reference is emulated")
        self.graphs[int(graph)].objects.append(self._user_objects.pop(token))

    def cuGraphDestroy(self, graph):
        self.graphs.remove(int(graph))

    @gives(real.CUgraphExec)
    def cuGraphInstantiate(self, graph, flags):
        return self.executables.add(types.SimpleNamespace(**vars(self.graphs[int(graph)])))

    def cuGraphExecUpdate(self, executable, graph):
        old, new = self.executables[int(executable)], self.graphs[int(graph)]
        if [name for name, _ in old.work] != [name for name, _ in new.work]:
            raise Refusal("GRAPH_EXEC_UPDATE_FAILURE")
        old.work = new.work

    def cuGraphExecDestroy(self, executable):
        self.executables.remove(int(executable))

    # Kernels

    @gives(real.CUmodule)
    def cuModuleLoadData(self, image):
        self._streams.maybe_wait_for_device()
        module = types.SimpleNamespace(context=self._contexts.current(), kernel=images.load(image))
        return self.modules.add(module)

    @gives(real.CUfunction)
    def cuKernelGetFunction(self, kernel):
        """A user's kernel is loaded as a function here, in place of Numba's library of kernels."""
        return int(kernel)

    @gives(real.CUfunction)
    def cuModuleGetFunction(self, module, name):
        module = self.modules[int(module)]
        if name.decode() != module.kernel.entry:
            raise Refusal("NOT_FOUND")
        module.shared_bytes = _ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK"]
        module.cluster_blocks = 8
        return self.functions.add(module)

    def cuFuncSetAttribute(self, function, attribute, value):
        if attribute.name == "CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED":
            self.functions[int(function)].cluster_blocks = 16 if value else 8
            return
        is_known = attribute.name == "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
        require(is_known, f"{attribute.name} is not emulated")
        if value > _ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]:
            raise Refusal("INVALID_VALUE")
        self.functions[int(function)].shared_bytes = value


def _host_bytes(address, nbytes):
    return memoryview((ctypes.c_ubyte * nbytes).from_address(address)).cast("B")
