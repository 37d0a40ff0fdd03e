"""Lets PyTorch's CPU build stand in for its CUDA one: host tensors count as the device's.

Autograd, the operators and the compiler are then the real ones. Its streams and graphs are not.
"""

import contextlib
import ctypes

import numpy as np
import pytest
import torch

from numbagpu.integrations.pytorch import framework, tensors
from numbagpu.runtime.streams.current_streams import StreamSource
from tests.emulator.memory import ALIGNMENT

_DEFAULT_STREAM = StreamSource("torch", lambda ordinal: 0, lambda ordinal: 0)


def _aligned(nbytes):
    """As the CUDA allocator's memory is."""
    padded = np.empty(nbytes + ALIGNMENT, np.uint8)
    return torch.from_numpy(padded[-padded.ctypes.data % ALIGNMENT :][:nbytes])


def _allocator(layout):
    shape, strides, dtype = layout.view[:3]
    steps, kind = [stride // dtype.itemsize for stride in strides], tensors.torch_dtype(dtype)
    return lambda: torch.empty(0, dtype=kind).set_(
        _aligned(layout.high).untyped_storage(), 0, shape, steps
    )


def _scratch(nbytes, device):
    owner = _aligned(nbytes)
    return owner, owner.data_ptr()


def _bytes_at(ordinal, address, nbytes, what):
    return np.frombuffer((ctypes.c_ubyte * nbytes).from_address(address), np.uint8)


@contextlib.contextmanager
def host_tensors(emulator):
    """The emulator checks no bounds meanwhile, since it cannot know the tensors'."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(emulator.memory, "bounds", lambda ordinal, own: [(0, 0), (1, 1 << 63)])
        patch.setattr(emulator.memory, "bytes_at", _bytes_at)
        patch.setattr(tensors, "is_on_device", lambda x: True)
        patch.setattr(tensors, "ordinal_of", lambda x: 0)
        for name, value in (
            ("current", _DEFAULT_STREAM),
            ("allocator", _allocator),
            ("scratch", _scratch),
        ):
            patch.setitem(vars(framework.FRAMEWORK), name, value)
        try:
            yield
        finally:
            framework._readings.known.clear()
