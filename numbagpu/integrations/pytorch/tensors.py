"""Tensors as memory: which ones have it, and their layouts."""

from __future__ import annotations

import functools
from typing import Any

import ml_dtypes  # noqa: F401  It teaches NumPy the name "bfloat16".
import torch

from numbagpu.core.layout import DType, as_dtype
from numbagpu.runtime.dispatch.foreign import host_error
from numbagpu.runtime.dispatch.frameworks import FrameworkAllocation
from numbagpu.runtime.streams.stream import Stream

# Unlike ``torch.autograd.graph.increment_version``, this takes a sequence and checks nothing.
increment_versions = torch._C._increment_version


class TensorAllocation(FrameworkAllocation):
    """Its owner is the storage, since ``set_`` can take the tensor itself elsewhere."""

    is_tensor = True
    owner: Any

    def __init__(self, tensor: Any, storage: Any, current: Stream) -> None:
        super().__init__(storage, storage.data_ptr(), storage.nbytes(), current)
        self._tensors = (tensor.detach() if tensor.requires_grad else tensor,)

    def check_values(self) -> None:
        if self.owner.data_ptr() != self.address:
            raise ValueError(
                "the tensor's storage has been resized, so this view of it has no memory; "
                "make the view, or the graph, again"
            )

    def after_write(self) -> None:
        increment_versions(self._tensors)


@functools.cache
def numpy_dtype(dtype: Any) -> DType:
    try:
        return as_dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        raise TypeError(f"{dtype} is not supported; convert the tensor with .to()") from None


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def is_on_device(x: Any) -> bool:
    return bool(x.is_cuda)


def ordinal_of(x: Any) -> int:
    if not is_on_device(x):
        raise host_error(x)
    return int(x.get_device())


def device_named(ordinal: int) -> Any:
    return torch.device("cuda", ordinal)


def storage_of(x: Any) -> Any:
    """The storage of a tensor whose items are all in it, at the places that its strides give."""
    if x.layout is not torch.strided or x.is_nested:
        raise TypeError("a sparse or nested tensor has no strides; make it a dense tensor first")
    is_wrapper = torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python)
    if (
        is_wrapper
        or x._is_zerotensor()
        or not torch._C._has_storage(x)
        or torch._is_functional_tensor(x)
    ):
        raise TypeError(
            f"this {type(x).__name__} has no storage of its own, as fake, masked and distributed "
            "tensors and those inside torch.vmap have none; pass a plain tensor with its data"
        )
    storage = x.untyped_storage()
    if x.numel():
        reach = sum((extent - 1) * step for extent, step in zip(x.shape, x.stride(), strict=True))
        needed = (x.storage_offset() + reach + 1) * x.element_size()
        if needed > storage.nbytes() or not storage.data_ptr():
            raise ValueError(
                f"the tensor needs {needed:,} bytes, but its storage has been resized or freed; "
                "give it its data back first"
            )
    return storage
