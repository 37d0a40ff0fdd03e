"""The caller's own ``@cuda.jit`` kernels: choosing, compiling and loading an overload."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbagpu.jit.cache import notices

# Takes a plain launch's stream handle, its arguments and whether it waits. Gives its new stream,
# or None.
Redirect = Callable[[int, Sequence[Any], bool], Any]

_watchers: dict[object, Any] = {}  # Each has Numba's own functions, to put back.
_watching = threading.Lock()


class Overload(NamedTuple):
    """``kernel`` is a CUkernel, valid while ``owner`` lives; None if only Numba can launch it."""

    parameters: tuple[Any, ...]
    kernel: int | None
    most_threads: int
    shared_bytes: int
    is_cooperative: bool
    waits: bool
    owner: object
    ptx: Callable[[], str]


def is_kernel(kernel: object) -> bool:
    from numba.cuda.dispatcher import CUDADispatcher

    return isinstance(kernel, CUDADispatcher) and not kernel.targetoptions.get("device")


def is_device_function(function: object) -> bool:
    from numba.cuda.dispatcher import CUDADispatcher

    return isinstance(function, CUDADispatcher) and bool(function.targetoptions.get("device"))


def type_of(kernel: Any, value: object) -> Any:
    return kernel.typeof_pyval(value)


def array_type(array: Any) -> Any:
    return array._numba_type_


def has_extensions(kernel: Any) -> bool:
    return bool(kernel.targetoptions.get("extensions"))


def has_fixed_signatures(kernel: Any) -> bool:
    return not kernel._can_compile


def load(kernel: Any, types: Sequence[Any]) -> Overload:
    """As Numba's launch would: an exact overload, or the best of those that were declared."""
    if has_fixed_signatures(kernel):
        compiled = kernel.overloads[_best_declared(kernel, tuple(types))]
    else:
        compiled = kernel.overloads.get(tuple(types))
        if compiled is None:
            with notices.compiling(f"the kernel {kernel.__name__}", is_kept=False):
                compiled = kernel.compile(tuple(types))
    compiled.bind()  # On this device too.
    loaded = compiled._codelibrary.get_cufunc()
    needs_numba = compiled.debug or getattr(compiled, "launch_config_sensitive", False)
    handle = None if needs_numba else int(loaded.handle)
    return Overload(
        tuple(compiled.argument_types),
        handle,
        int(loaded.attrs.maxthreads),
        int(loaded.attrs.shared),
        bool(compiled.cooperative),
        bool(compiled.debug),
        (compiled, loaded),
        lambda: str(compiled.inspect_asm(None)),
    )


def _best_declared(kernel: Any, types: tuple[Any, ...]) -> Any:
    declared = [compiled.signature for compiled in kernel.overloads.values()]
    best = kernel.typingctx.resolve_overload(
        kernel.py_func, declared, types, {}, allow_ambiguous=False
    )
    if best is None:
        raise TypeError(
            f"{kernel.__name__} has no signature for the argument types {types}; "
            f"it is declared for {', '.join(str(signature.args) for signature in declared)}"
        )
    return tuple(best.args)


def watch_launches(watcher: object, redirect: Redirect) -> None:
    """Shows every plain launch and device copy to ``redirect``, while there is a watcher.

    Numba has no current stream to set, and no hook that sees work on its own arrays.
    """
    from numba.cuda.cudadrv import driver as numbas
    from numba.cuda.dispatcher import _Kernel

    def launch(self: Any, args: Any, grid: Any, block: Any, stream: Any = 0, *rest: Any) -> None:
        other = redirect(_handle(stream), args, self.debug)
        originals[0](self, args, grid, block, numbas._to_core_stream(other or stream), *rest)

    def copy(target: Any, source: Any, size: int, stream: Any = 0) -> None:
        other = redirect(_handle(stream), (target, source), False)
        originals[1](target, source, size, other or stream)

    with _watching:
        own = _Kernel.launch, numbas.device_to_device
        originals = _watchers[watcher] = next(iter(_watchers.values()), own)
        _Kernel.launch, numbas.device_to_device = launch, copy


def _handle(stream: Any) -> int:
    return int(getattr(stream, "handle", stream) or 0)


def unwatch_launches(watcher: object) -> None:
    """It may be repeated."""
    from numba.cuda.cudadrv import driver as numbas
    from numba.cuda.dispatcher import _Kernel

    with _watching:
        if list(_watchers) == [watcher]:
            _Kernel.launch, numbas.device_to_device = _watchers[watcher]
        _watchers.pop(watcher, None)
