"""Turns a double into what cffi would have opened: C function pointers and constants."""

import types

import cffi

from numbagpu.bindings import headers
from tests.emulator.faults import Fault, Refusal


class Double:
    """A library's functions, as methods that get opaque pointers as integers and return no status.

    ``status(name)`` translates the status of a fault or refusal.
    """

    name = None

    def __init__(self):
        self.ffi = headers.declarations(self.name)
        self.constants = self.ffi.dlopen(None)
        self.variables = {}

    def pointer(self, address):
        return self.ffi.cast("void *", address)


def export(double, monitor):
    """Everything that ``cdefs/`` declares for this library."""
    ffi, library = double.ffi, types.SimpleNamespace(**double.variables)
    # cffi has no public way to list declared functions without a library that defines them.
    parsed = cffi.FFI()
    parsed.cdef(headers.header_path(double.name).read_text())
    for key, (declared, _) in parsed._parser._declarations.items():
        kind, name = key.split(" ", 1)
        if kind == "function":
            signature = ffi.typeof(declared.get_c_name())
            setattr(library, name, _callback(double, monitor, name, signature))
    for name in dir(double.constants):
        if not hasattr(library, name):
            setattr(library, name, getattr(double.constants, name))
    return library


def _callback(double, monitor, name, signature):
    ffi, function = double.ffi, getattr(double, name)
    opaque = [_is_opaque(ffi, argument) for argument in signature.args]

    def call(*args):
        args = [
            int(ffi.cast("uintptr_t", a)) if o else a for a, o in zip(args, opaque, strict=True)
        ]
        try:
            with monitor.call(name.removesuffix("_v2") if double.name == "cuda" else name):
                return function(*args) or 0
        except (Refusal, Fault) as error:
            is_number = isinstance(error.status, int)
            return int(error.status if is_number else double.status(error.status))

    # No exception can cross C. The monitor has recorded it, and the caller sees a failure.
    return ffi.callback(signature, call, error=1, onerror=lambda *_: None)


def _is_opaque(ffi, ctype):
    """Goes by size, since cffi aborts when asked for the fields of an out-of-line opaque struct."""
    if ctype.kind != "pointer":
        return False
    try:
        ffi.sizeof(ctype.item)
    except ffi.error:
        return True
    return False
