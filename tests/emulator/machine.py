"""The emulator's parts put together, and the controls that tests use."""

import collections
import contextlib
import re

from tests.emulator import libraries
from tests.emulator.contexts import Contexts
from tests.emulator.cublas import Cublas
from tests.emulator.cufft import Cufft
from tests.emulator.cutensor import Cutensor
from tests.emulator.driver import Api, Driver
from tests.emulator.faults import Fault
from tests.emulator.launches import Launches
from tests.emulator.memory import Memory, Pool
from tests.emulator.monitor import Injection, Monitor
from tests.emulator.streams import Streams


class Emulator:
    """``calls`` counts every driver and vendor call by name; ``faults`` lists broken contracts."""

    def __init__(self):
        self._monitor = monitor = Monitor()
        self.calls, self.faults = monitor.calls, monitor.faults
        self._contexts = contexts = Contexts.create()
        self._streams = streams = Streams(monitor, contexts)
        self.memory = memory = Memory()
        self._driver = driver = Driver(contexts, streams, memory)
        self.api = Api(monitor, driver)
        self.cufft = Cufft(contexts, streams, memory)
        self.cutensor = cutensor = Cutensor(contexts, streams, memory)
        self.cublas = Cublas(contexts, streams, memory)
        launches = Launches(contexts, streams, memory, driver)
        doubles = (launches, self.cufft, cutensor, self.cublas)
        self._libraries = {double.name: libraries.export(double, monitor) for double in doubles}
        self._objects = {
            "streams": streams.created,
            "events": streams.events,
            "pinned": driver.pinned,
            "modules": driver.modules,
            "functions": driver.functions,
            "graphs": driver.graphs,
            "executables": driver.executables,
            "cublas_handles": self.cublas.handles,
            "cufft_plans": self.cufft.plans,
            "cutensor_handles": cutensor.handles,
            "cutensor_tensors": cutensor.tensors,
            "cutensor_operations": cutensor.operations,
            "cutensor_preferences": cutensor.preferences,
            "cutensor_plans": cutensor.plans,
        }

    def open_library(self, name):
        return self._libraries[name]

    # Observing

    def live(self):
        """How many objects of each kind exist, with ``allocations`` and ``allocated_bytes``."""
        with self._monitor.exclusive():
            sizes = [allocation.bytes.size for allocation in self.memory.allocations.values()]
            counts = {kind: len(objects) for kind, objects in self._objects.items()}
        return collections.Counter(counts, allocations=len(sizes), allocated_bytes=sum(sizes))

    def check(self):
        """Raises the faults recorded since the last check."""
        with self._monitor.exclusive():
            faults, self.faults[:] = self.faults[:], []
        if faults:
            raise Fault("the emulated device faulted:\n" + "\n".join(faults[:10]))

    @contextlib.contextmanager
    def expect_fault(self, pattern):
        """Demands a matching fault from the block, and forgives all that the block causes."""
        first = len(self.faults)
        with contextlib.suppress(Fault):
            yield
        found, self.faults[first:] = self.faults[first:], []
        assert any(re.search(pattern, fault) for fault in found), f"no {pattern!r} in {found}"

    # Provoking

    @contextlib.contextmanager
    def stall(self, stream):
        """Holds back a stream, given as an object or a handle, and all that waits for it."""
        with self._monitor.exclusive():
            self._ensure_context()
            stall = self._streams.stall(self._streams.find(int(stream)))
        try:
            yield
        finally:
            with self._monitor.exclusive():
                self._streams.release(stall)

    @contextlib.contextmanager
    def fail(self, function, status, skip=0, times=1):
        """Makes calls return a status, given by number or name, and do nothing else.

        ``times`` may be ``math.inf``. The result's ``raised`` counts the calls that failed.
        """
        owners = (self._driver, *self._libraries.values())
        assert any(hasattr(owner, function) for owner in owners), f"{function} is not emulated"
        injection = Injection(function, status, skip, times)
        with self._monitor.exclusive():
            self._monitor.injections.append(injection)
        try:
            yield injection
        finally:
            with self._monitor.exclusive():
                self._monitor.injections.remove(injection)

    @contextlib.contextmanager
    def capacity(self, nbytes):
        """Gives each device this much memory in all."""
        previous, self.memory.capacity = self.memory.capacity, nbytes
        try:
            yield
        finally:
            self.memory.capacity = previous

    @contextlib.contextmanager
    def pessimism(self):
        """Makes loading, planning, pinning and their undoing wait for the device."""
        previous, self._streams.pessimistic = self._streams.pessimistic, True
        try:
            yield
        finally:
            self._streams.pessimistic = previous

    def reset_device(self, ordinal=0):
        """Destroys a primary context and all in it. The next retain starts another."""
        with self._monitor.exclusive():
            context = self._contexts.destroy(ordinal)
            for owner in (self._streams, self.memory, *self._objects.values()):
                owner.forget(context)

    # Acting as another library in the process would. None of this counts in ``calls``.

    @contextlib.contextmanager
    def device(self, ordinal):
        """Makes a device this thread's current one."""
        with self._monitor.exclusive():
            self._contexts.stack.append(self._contexts.retain(ordinal).handle)
        try:
            yield
        finally:
            self._contexts.stack.pop()

    def new_stream(self, blocking=True):
        """A Numba stream on the current device, destroyed when it is dropped."""
        from numba.cuda.cudadrv.driver import Stream

        with self._monitor.exclusive():
            self._ensure_context()
            handle = self._streams.create(blocking)
            created = self._streams.find(handle)

        def destroy():
            with self._monitor.exclusive():
                if self._streams.created.get(handle) is created:  # Else a reset took it.
                    self._streams.created.remove(handle)

        stream = Stream(self.api.CUstream(handle), finalizer=destroy)
        stream.synchronize = lambda: self.api.cuStreamSynchronize(
            handle
        )  # Numba's would bypass us.
        return stream

    def allocate(self, nbytes):
        """The address of new memory on the current device, usable at once."""
        with self._monitor.exclusive():
            context = self._ensure_context()
            allocation = self.memory.allocate(Pool(context, context.ordinal), nbytes)
            self.memory.activate(allocation)
            return allocation.start

    def free(self, address):
        """Frees at once, whatever work is queued."""
        with self._monitor.exclusive():
            if address in self.memory.allocations:  # Else a reset took it.
                self.memory.release(self.memory.claim_for_free(address))

    def peek(self, address, nbytes):
        """Device memory as a writable NumPy array of bytes, regardless of any stream."""
        with self._monitor.exclusive():
            allocation = self.memory.owner(address)
        assert allocation and address + nbytes <= allocation.end, "not inside an allocation"
        return allocation.bytes[address - allocation.start :][:nbytes]

    def _ensure_context(self):
        """As the CUDA runtime does on first use."""
        stack = self._contexts.stack
        if not stack:
            stack.append(self._contexts.retain(0).handle)
        return self._contexts.revive(stack[-1])
