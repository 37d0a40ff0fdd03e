"""A loaded kernel, and the state that it shares with ``grid.ll``."""

import ctypes
import functools
import math

import numpy as np

from tests.emulator.faults import Fault
from tests.emulator.kernels import accesses, host

_FIBER_BYTES = (1 << 17) + 192  # Not a power of two, or all stacks would compete for one cache set.
_MAX_THREADS = 1024


class State:
    """The ``state.*`` variables of ``grid.ll``, as attributes."""

    def __init__(self, engine):
        vars(self)["_word"] = functools.cache(
            lambda name: ctypes.c_uint64.from_address(_address(engine, f"state.{name}"))
        )

    def __getattr__(self, name):
        return self._word(name).value

    def __setattr__(self, name, value):
        self._word(name).value = value


def _address(engine, name):
    address = engine.get_global_value_address(name)
    assert address, f"the kernel has no symbol {name}"
    return address


class Kernel:
    def __init__(self, code, entry, title, argument_bytes, max_threads):
        self.entry = entry
        self.title = title
        self.argument_bytes = argument_bytes
        self.max_threads = max_threads
        self._engine = host.load_object(code)
        self.state = State(self._engine)
        table = self.words("variables", 3 * self.state.variable_count).reshape(-1, 3).tolist()
        self._variables = [(start, start + size) for start, size, _ in table]
        self._static = [(start, size) for start, size, is_shared in table if is_shared]
        assert sum(size for _, size in self._static) <= 48 << 10, "too much static shared memory"
        self._dynamic = _address(self._engine, "state.dynamic_memory")
        self._function = functools.cache(
            lambda name: ctypes.CFUNCTYPE(None)(_address(self._engine, name))
        )

    def words(self, name, count):
        """A view of one of the state's arrays."""
        address = _address(self._engine, f"state.{name}")
        return np.frombuffer((ctypes.c_uint64 * count).from_address(address), np.uint64)

    def prepare(self, grid, block, shared_bytes, arguments, rank=0):
        state = self.state
        self._packed = ctypes.create_string_buffer(arguments)
        self.shared = [*self._static, (self._dynamic, shared_bytes)]
        state.dynamic_bytes = shared_bytes
        state.grid_x, state.grid_y, state.grid_z = grid
        state.block_x, state.block_y, state.block_z = block
        state.blocks, state.threads = math.prod(grid), math.prod(block)
        state.block_step, state.thread_step = _step(state.blocks), _step(state.threads)
        state.arguments = ctypes.addressof(self._packed)
        state.fibers, state.fiber_bytes = _fiber_memory(rank).ctypes.data, _FIBER_BYTES
        state.faults = state.stuck = 0

    def call(self, name, memory, ordinal, others=(), absent=()):
        """``others`` are the shared arrays of the running blocks, and ``absent`` of the rest."""
        state = self.state
        reach = [(start, start + size) for start, size in (self.shared[-1], *others)]
        bounds = np.array(memory.bounds(ordinal, [(0, 0), *self._variables, *reach]), np.uint64)
        state.bounds, state.bound_count = bounds.ctypes.data, len(bounds)
        self._function(name)()
        if state.faults:
            raise Fault(_describe(state, [*self.shared, *others], absent, memory, ordinal))

    def run(self, grid, block, shared_bytes, arguments, memory, ordinal, cluster=(1, 1, 1)):
        """Not reentrant: the caller holds the emulator's lock. Only a subclass needs clusters."""
        self.prepare(grid, block, shared_bytes, arguments)
        self.call("launch", memory, ordinal)
        if stuck := self.state.stuck:
            raise Fault(
                f"lanes of block {stuck - 1} wait for a lane of their mask that has exited "
                "or never arrives at the same instruction with the same mask"
            )


@functools.cache
def _fiber_memory(rank):
    """Each block of a cluster has its own."""
    return np.empty(_MAX_THREADS * _FIBER_BYTES, np.uint8)


def _step(count):
    """A stride that visits all of ``count`` in a scattered order, so that races show."""
    step = math.ceil(count * 0.618)
    while math.gcd(step, count) != 1:
        step += 1
    return step % count


def _describe(state, shared, absent, memory, ordinal):
    address, alignment = state.fault_address, state.fault_alignment
    margin = accesses.MARGIN_BYTES
    near = [(address - at, size) for at, size in shared if -margin <= address - at < size + margin]
    if address % alignment:
        problem = f"misaligned: {address:#x} is not a multiple of {alignment}"
    elif any(0 <= address - at < size for at, size in absent):
        problem = "in the shared memory of a block that has not started or has exited"
    elif near:
        problem = "outside its shared array, at offset {} of {} bytes".format(*near[0])
    else:
        problem = memory.describe(ordinal, address)
    return (
        f"a {'store' if state.fault_writes else 'load'} of {state.fault_size} bytes by thread "
        f"{state.fault_thread} of block {state.fault_block} is {problem} "
        f"({state.faults} bad accesses in all)"
    )
