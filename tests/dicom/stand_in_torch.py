"""As much of PyTorch as the manual's DataLoader example uses."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import numpy as np

import numbagpu as ng


class DataLoader:
    """As in PyTorch, workers collate. They are spawned, so all that they see has been pickled."""

    def __init__(self, dataset, batch_size, *, num_workers, collate_fn):
        items = [dataset[k] for k in range(len(dataset))]
        self.batches = [items[k : k + batch_size] for k in range(0, len(items), batch_size)]
        self.num_workers, self.collate_fn = num_workers, collate_fn

    def __iter__(self):
        with ProcessPoolExecutor(self.num_workers, multiprocessing.get_context("spawn")) as pool:
            yield from pool.map(self.collate_fn, self.batches, timeout=300)


class Tensor:
    def __init__(self, array):
        self.array, self.is_cuda = array, isinstance(array, ng.Array)

    def cpu(self):
        return Tensor(ng.to_host(self.array)) if self.is_cuda else self

    def numpy(self):
        assert not self.is_cuda
        return self.array


def from_dlpack(array):
    """A device array is kept as it is, since the emulator cannot export one."""
    return Tensor(array if isinstance(array, ng.Array) else np.from_dlpack(array))


def cat(tensors):
    joined = np.concatenate([tensor.cpu().numpy() for tensor in tensors])
    return Tensor(ng.to_device(joined) if tensors[0].is_cuda else joined)


def module(has_gpu, new_stream):
    class Stream:  # A class, since numbagpu asks whether a stream is one of PyTorch's.
        def __new__(cls):
            return new_stream()

    return SimpleNamespace(
        Tensor=Tensor,
        cat=cat,
        from_dlpack=from_dlpack,
        cuda=SimpleNamespace(is_available=lambda: has_gpu, Stream=Stream),
        utils=SimpleNamespace(data=SimpleNamespace(DataLoader=DataLoader)),
    )
