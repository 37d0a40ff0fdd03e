"""Calls C functions whose arguments are all integers or addresses, in a third of cffi's time.

A small call of ours calls the driver three times. Through cffi that takes 0.9 µs, a sixth of the
whole, and through here 0.3.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from numbagpu.jit.native import machine_code

MOST_ARGUMENTS = 8
_METH_FASTCALL = 0x80

# A built-in function whose `self` is the C function's address. It releases the GIL. The caller
# removes the arguments in every C convention, so it may pass more than the function takes.
_TRAMPOLINE = """
declare i64 @PyLong_AsUnsignedLongLongMask(i8*)
declare i8* @PyErr_Occurred()
declare i8* @PyEval_SaveThread()
declare void @PyEval_RestoreThread(i8*)
declare i8* @PyLong_FromLongLong(i64)

define i8* @call(i8* %self, i8** %objects, i64 %count) {{
start:
  %words = alloca [8 x i64]
  store [8 x i64] zeroinitializer, [8 x i64]* %words
  br label %loop
loop:
  %k = phi i64 [0, %start], [%next, %convert]
  %is_given = icmp slt i64 %k, %count
  %has_room = icmp slt i64 %k, 8
  %is_more = and i1 %is_given, %has_room
  br i1 %is_more, label %convert, label %check
convert:
  %source = getelementptr i8*, i8** %objects, i64 %k
  %object = load i8*, i8** %source
  %word = call i64 @PyLong_AsUnsignedLongLongMask(i8* %object)
  %target = getelementptr [8 x i64], [8 x i64]* %words, i64 0, i64 %k
  store i64 %word, i64* %target
  %next = add i64 %k, 1
  br label %loop
check:
  %error = call i8* @PyErr_Occurred()
  %has_failed = icmp ne i8* %error, null
  br i1 %has_failed, label %fail, label %run
fail:
  ret i8* null
run:
  %address = call i64 @PyLong_AsUnsignedLongLongMask(i8* %self)
  %function = inttoptr i64 %address to i32 (i64, i64, i64, i64, i64, i64, i64, i64)*
  %all = load [8 x i64], [8 x i64]* %words
  {extract}
  %thread = call i8* @PyEval_SaveThread()
  %status = call i32 %function({arguments})
  call void @PyEval_RestoreThread(i8* %thread)
  %wide = sext i32 %status to i64
  %result = call i8* @PyLong_FromLongLong(i64 %wide)
  ret i8* %result
}}
"""


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _definition() -> _MethodDef:
    places = range(MOST_ARGUMENTS)
    text = _TRAMPOLINE.format(
        extract="\n".join(f"%word{k} = extractvalue [8 x i64] %all, {k}" for k in places),
        arguments=", ".join(f"i64 %word{k}" for k in places),
    )
    (code,) = machine_code.addresses_of(text, "call")
    definition = _MethodDef(b"call", code, _METH_FASTCALL, None)
    # Finalizers call the driver until the very end, so it may never be freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    return definition


def function_at(address: int) -> Callable[..., int]:
    """The C function there, which returns an ``int`` and takes at most ``MOST_ARGUMENTS``."""
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new: Any = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., int] = new(ctypes.addressof(_definition()), address, None)
    return function
