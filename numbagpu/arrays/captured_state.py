"""Notices when something that a captured function reads, besides its arguments, has changed.

That is what its code names: attributes of ``self`` and of other objects, closure variables and
globals, the items of containers among those, and the same for the functions that it calls.
"""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import numbers
import operator
import pathlib
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numbagpu.arrays.transfer.pinned_arrays import Pinning, pinning_of
from numbagpu.jit.snapshots import source_of
from numbagpu.runtime.dispatch.foreign import is_on_device
from numbagpu.runtime.dispatch.frameworks import framework_of
from numbagpu.runtime.dispatch.tracing import TracedNumber

_MOST_ITEMS = 256  # Every call looks at every item, so larger containers are passed over.
_INSTALLED = ("site-packages", "dist-packages")
# Their objects hold none of the caller's state, except for those of the classes below.
_LIBRARIES = {"cuda", "cupy", "cupyx", "jax", "numba", "numbagpu", "numpy", "scipy", "torch"}
# The classes of streams, kernels and the like, which hold no numbers for the host.
_HANDLES = re.compile(
    r"cuda\..*|cupy\.(cuda\..*|_core\..*|ufunc)|cupyx\.jit\..*"
    r"|torch\.((cuda|_dynamo|_library|_ops)\..*|Event|Stream|finfo|iinfo|layout|memory_format)"
)
_CONTAINERS = {"argparse.Namespace", "torch.nn.modules.module.Module", "types.SimpleNamespace"}
_ALWAYS_NAMED = ("__call__", "__wrapped__", "forward")  # These are called without being named.
_PLAIN = (int, float, complex, str, bytes, np.generic, types.NoneType)
# Objects of libraries that cannot change, or whose changes alter no result.
_INERT = (
    *(enum.Enum, numbers.Number, np.dtype, np.finfo, np.iinfo, np.ufunc, pathlib.PurePath, range),
    *(re.Pattern, slice, types.CodeType, types.EllipsisType, types.GetSetDescriptorType),
    types.MemberDescriptorType,
)
_INERT_NAMES = {
    *("_collections._tuplegetter", "collections._tuplegetter", "_thread.RLock", "_thread.lock"),
    *("logging.Logger", "logging.RootLogger", "torch.device", "torch.dtype"),
}
_RANDOM_NAMES = {"random", "urandom"}
_CLOCKS_AND_CHANCE = re.compile(r"(_?random|numpy\.random|secrets|uuid|time|datetime)(\..*)?")
_MISSING = object()


class State:
    """What can be reached from ``roots`` now. ``arrays`` are the device arrays there, by id.

    It reads the code of the roots' own packages, and any that is not installed. ``is_complete``
    is false if it passed over anything that may change. ``has_unwatched_values`` says that some of
    that is plain data: a large container, a large host array, random numbers, a clock, or a
    library's object that may hold numbers for the host, such as an optimizer.
    """

    def __init__(self, roots: list[Any]) -> None:
        self._packages = {_package_of(each) for root in roots for each in (root, type(root))}
        self.arrays: dict[int, Any] = {}
        self.is_complete, self.has_unwatched_values = True, False
        # Each puts a plain number in the place of one that a fused function has stored.
        self.stored_numbers: list[Callable[[], Any]] = []
        self._readers: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._sized: list[Any] = []
        self._undo: list[Callable[[], Any]] = []
        self._dumps: list[Callable[[], Any]] = []  # Each gives all of a buffer's or set's contents.
        self._names = set(_ALWAYS_NAMED)
        self._seen: dict[int, Any] = {}
        self._owners: list[tuple[Any, set[str]]] = []  # Each with the names already followed.
        self._pending = list(roots)
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            for owner, followed in self._owners:  # Code that was met later may name more of them.
                self._follow_attributes(owner, followed)
        self._sizes = list(map(len, self._sized))
        self._contents = list(map(operator.call, self._dumps))
        del self._seen, self._owners

    def is_unchanged(self) -> bool:
        return list(map(len, self._sized)) == self._sizes and self._has_same_items()

    def watcher(self) -> Callable[[], bool]:
        """``is_unchanged``, for keeping. It gives up ``restore``, which would hold every owner."""
        self._undo.clear()
        return self.is_unchanged

    def is_kept_by(self, later: State) -> bool:
        """Whether the function left it as it was, but for a few plain values added to a list."""
        for container, size in zip(self._sized, self._sizes, strict=True):
            is_log = isinstance(container, list) and size <= len(container) <= _MOST_ITEMS
            if len(container) != size and not is_log:
                return False
        return self._has_same_items() and later.arrays.keys() <= self.arrays.keys()

    def restore(self) -> None:
        """Puts everything back, for a capture whose work will never run."""
        if not self.is_unchanged():
            for undo in self._undo:
                undo()

    def _has_same_items(self) -> bool:
        try:
            found = list(map(operator.call, self._readers))
        except (LookupError, ValueError):
            return False
        return (
            all(map(operator.is_, found, self._values)) or all(map(_same, found, self._values))
        ) and list(map(operator.call, self._dumps)) == self._contents

    def _watch_attribute(self, owner: Any, name: str, read: Callable[..., Any]) -> None:
        """For one that is in no container that we put back whole."""
        self._watch(read, name, _MISSING)
        if (value := self._values[-1]) is not _MISSING:
            write = owner.__setitem__ if type(owner) is dict else functools.partial(setattr, owner)
            self._undo.append(lambda: read(name, _MISSING) is value or write(name, value))
            if type(value) is TracedNumber:
                self.stored_numbers.append(functools.partial(write, name, value.value))

    def _watch_size(self, container: Any) -> None:
        self._sized.append(container)
        if isinstance(container, dict):
            self._undo += container.clear, functools.partial(container.update, {**container})
        else:
            self._undo += container.clear, functools.partial(container.extend, [*container])

    def _watch(self, reader: Callable[..., Any], *arguments: Any) -> None:
        self._readers.append(functools.partial(reader, *arguments))
        self._values.append(reader(*arguments))
        self._pending.append(self._values[-1])

    def _visit(self, value: Any) -> None:
        if isinstance(value, _PLAIN) or value is _MISSING or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if _gives_new_values(value):
            self._pass_over_values()
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._pending += value.__func__, value.__self__
        elif isinstance(value, functools.partial):
            self._pending += value.func, value.args, value.keywords
        elif isinstance(value, property | staticmethod | classmethod):
            self._pending.append(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, tuple | list | dict | collections.deque):
            self._visit_container(value)
        elif isinstance(value, set | frozenset | bytearray):
            self._visit_whole(value)
        elif isinstance(value, np.ndarray):
            # A graph reads pinned memory at each launch, so that is free to change.
            if value.size and pinning_of(value, value.ctypes.data) is not Pinning.NONE:
                self.is_complete = False
            elif value.size > _MOST_ITEMS:
                self._pass_over_values()
            elif value.size:
                self._dumps.append(value.tobytes)
                if value.flags.writeable:
                    self._undo.append(functools.partial(np.copyto, value, value.copy()))
        elif isinstance(value, types.ModuleType | type):
            if self._is_users(value):
                self._owners.append((value, set()))
        elif _is_device_array(value):
            self.arrays[id(value)] = value
            framework = framework_of(value)
            for read in framework.properties_of(value) if framework else ():
                self._watch(read)
        elif _may_hold_state(type(value)):
            self._owners.append((value, set()))
            self._pending += type(value).__mro__
            if type(value).__dictoffset__:
                self._watch_size(vars(value))
        elif inspect.isroutine(value):
            self._pending.append(getattr(value, "__self__", None))
        elif not _is_inert(value):
            self.is_complete = False
            self.has_unwatched_values |= not _HANDLES.fullmatch(_name_of(type(value)))

    def _pass_over_values(self) -> None:
        self.is_complete, self.has_unwatched_values = False, True

    def _is_users(self, thing: Any) -> bool:
        """Whether a module, class or function is the caller's own, rather than a library's."""
        package = _package_of(thing)
        if _is_library(package):
            return False
        path = str(getattr(sys.modules.get(package), "__file__", ""))
        return package in self._packages or not any(folder in path for folder in _INSTALLED)

    def _visit_container(self, value: Any) -> None:
        if isinstance(value, tuple):
            self._pending += value
            return
        self._watch_size(value)
        if len(value) > _MOST_ITEMS:
            self._pass_over_values()
        else:
            read = dict.__getitem__ if isinstance(value, dict) else operator.getitem
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                self._watch(read, value, key)
                if type(item := self._values[-1]) is TracedNumber:
                    self.stored_numbers.append(
                        functools.partial(value.__setitem__, key, item.value)
                    )

    def _visit_whole(self, value: Any) -> None:
        """A container whose items cannot be watched in their places."""
        if len(value) > _MOST_ITEMS and not isinstance(value, frozenset):
            self._pass_over_values()
        elif isinstance(value, bytearray):
            self._dumps.append(functools.partial(bytes, value))
            self._undo.append(functools.partial(value.__setitem__, slice(None), bytes(value)))
        else:
            self._pending += value
            if isinstance(value, set):  # By identity, since 1 equals 1.0. The undo holds the items.
                self._dumps.append(lambda: set(map(id, value)))
                self._undo += value.clear, functools.partial(value.update, [*value])

    def _visit_function(self, function: types.FunctionType) -> None:
        if source := source_of(function):  # A vectorized function knows what it has compiled in.
            self._watch(source.version)
            return
        self._pending.append(vars(function).get("__wrapped__"))
        if not self._is_users(function):
            return
        names = set(_names_in(function.__code__))
        self._names |= names
        if names & _RANDOM_NAMES:  # Libraries' attributes are not followed.
            self._pass_over_values()
        for name in "__code__", "__defaults__", "__kwdefaults__":  # Reloaders replace these.
            self._watch_attribute(function, name, functools.partial(getattr, function))
        for name in names & function.__globals__.keys():
            self._watch_attribute(function.__globals__, name, function.__globals__.get)
        for cell in function.__closure__ or ():
            if cell != types.CellType():
                self._watch_attribute(cell, "cell_contents", functools.partial(getattr, cell))

    def _follow_attributes(self, owner: Any, followed: set[str]) -> None:
        own = vars(owner) if type(owner).__dictoffset__ else {}
        is_instance = not isinstance(owner, types.ModuleType | type)
        # Such a class, as PyTorch's Module is, finds attributes in containers of its own.
        takes_all = is_instance and hasattr(type(owner), "__getattr__")
        for name in (self._names | own.keys() if takes_all else self._names) - followed:
            followed.add(name)
            slot = getattr(type(owner), name, _MISSING) if is_instance else _MISSING
            if isinstance(slot, types.MemberDescriptorType):
                self._watch_attribute(owner, name, functools.partial(getattr, owner))
            elif name in own:
                self._watch_attribute(owner, name, own.get)


def _gives_new_values(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return bool(_CLOCKS_AND_CHANCE.fullmatch(value.__name__))
    owner = value if isinstance(value, type) or inspect.isroutine(value) else type(value)
    return bool(_CLOCKS_AND_CHANCE.fullmatch(str(getattr(owner, "__module__", ""))))


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, _PLAIN) and repr(a) == repr(b))


def _is_device_array(value: Any) -> bool:
    """Asks the type first, since an object may answer to any name."""
    exports = any(hasattr(type(value), name) for name in ("__cuda_array_interface__", "__dlpack__"))
    return exports and is_on_device(value)


def _package_of(thing: Any) -> str:
    if isinstance(thing, types.FunctionType):  # Its own word may be that of a function it wraps.
        name = thing.__globals__.get("__name__")
    elif isinstance(thing, types.ModuleType):
        name = thing.__name__
    else:
        name = getattr(thing, "__module__", "")
    return str(name).partition(".")[0]


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _is_library(package: str) -> bool:
    return package in _LIBRARIES or package in sys.stdlib_module_names


def _is_inert(value: Any) -> bool:
    kind = type(value)
    is_named = _name_of(kind) in _INERT_NAMES
    is_ours = _package_of(kind) in ("numba", "numbagpu")  # Plans, streams and Numba's types.
    return is_named or is_ours or kind is object or isinstance(value, _INERT)


def _may_hold_state(kind: type) -> bool:
    bases = set(map(_name_of, kind.__mro__))
    return not (_is_library(_package_of(kind)) and bases.isdisjoint(_CONTAINERS))


def _names_in(code: types.CodeType) -> Iterator[str]:
    """With its strings, which may reach ``getattr``."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant
