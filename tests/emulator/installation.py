"""The seams at which the emulator replaces the device."""

import contextlib
import functools
import os
import types
import warnings

from numbagpu.bindings import cublas, cufft, cutensor, driver, headers
from numbagpu.jit import compiler, ltoir, numba_objects, user_kernels
from numbagpu.jit.cache import disk_cache
from tests.emulator import callbacks
from tests.emulator.contexts import COMPUTE_CAPABILITY
from tests.emulator.kernels import images
from tests.emulator.machine import Emulator


@functools.cache
def install():
    """Puts the emulator in the device's place for the rest of the process, and returns it."""
    with warnings.catch_warnings():  # numba-cuda uses what NumPy has deprecated.
        warnings.simplefilter("ignore", DeprecationWarning)
        from numba.cuda import dispatcher

    emulator = Emulator()
    driver.api = lambda: emulator.api
    headers.open_library = emulator.open_library
    for opened in (driver.fast, driver.by_address, cublas.library, cufft.library, cutensor.library):
        opened.cache_clear()
    compiler.compile_kernel = images.compile_kernel
    ltoir.compile_function = callbacks.compile_function
    numba_objects.deferred_frees = contextlib.nullcontext
    user_kernels.load = _load_users_kernel
    # Numba asks the device for its architecture when a kernel calls a device function.
    device = types.SimpleNamespace(compute_capability=COMPUTE_CAPABILITY)
    dispatcher.get_current_device = lambda: device
    _separate_disk_cache()
    return emulator


def _separate_disk_cache():
    """Host code must never be found by a run on a real device, or by another emulator."""
    folder, name = disk_cache.directory(), f"emulator-{images.fingerprint()}"
    if folder.name != name:  # A child process inherits the setting.
        folder.mkdir(0o755, parents=True, exist_ok=True)
        os.environ["NUMBAGPU_CACHE_DIR"] = str(folder / name)


@functools.cache
def _compile_users_kernel(kernel, argument_types):
    return images.compile_kernel(kernel.py_func, argument_types, COMPUTE_CAPABILITY, 1024)


def _load_users_kernel(kernel, argument_types):
    """Numba's own compilation would load the kernel into a real context."""
    binary = _compile_users_kernel(kernel, tuple(argument_types))
    function = driver.load_function(binary.image, binary.entry)
    ptx = functools.partial(
        compiler.compile_ptx, kernel.py_func, argument_types, COMPUTE_CAPABILITY, 1024
    )
    return user_kernels.Overload(tuple(argument_types), function, 1024, 0, False, False, None, ptx)
