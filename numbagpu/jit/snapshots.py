"""A caller's scalar function as it is at one moment, with all that it reads and calls.

Numba compiles globals in as constants, and never looks at them again. So it is given only private
copies, which cannot change, and a digest of those names the code in memory and on disk.
"""

from __future__ import annotations

import dis
import enum
import functools
import hashlib
import inspect
import numbers
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numbagpu.core.scalar_functions import refusal_of
from numbagpu.jit import scalar_calls

MARK = "_numbagpu_source"  # The attribute in which a vectorized function has its ``Source``.
_MOST_TABLE_BYTES = 1 << 16  # The device's constant memory.
# Numba has its own code for their functions, so a name and the versions identify one.
_KNOWN = {"_operator", "builtins", "cmath", "math", "numba", "numpy", "operator"}
_PLAIN = (bool, int, str, bytes, types.NoneType, types.EllipsisType)
_CODE_FIELDS = operator.attrgetter(
    *("co_code", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags"),
)
_MISSING = object()


class Source:
    """A function that may be edited, or whose captured values may be."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self._latest: Snapshot | None = None

    def snapshot(self) -> Snapshot:
        latest = self._latest
        if latest is None or not latest.is_current():
            latest = self._latest = Snapshot(self.function)
        return latest

    def version(self) -> str:
        return self.snapshot().digest


def source_of(function: Any) -> Source | None:
    """That of a vectorized function. A decorator around one copies its mark, but is not one."""
    found = function
    while isinstance(found, types.FunctionType):  # One that was pickled by value holds another.
        found = vars(found).get(MARK)
    is_own = isinstance(found, Source) and found.function is getattr(function, "__wrapped__", None)
    return found if is_own else None


def python_function(function: Any) -> types.FunctionType | None:
    """The function itself, or that within a vectorized or a jitted one."""
    if source := source_of(function):
        return python_function(source.function)
    found = function.py_func if scalar_calls.is_jitted(function) else function
    return found if isinstance(found, types.FunctionType) else None


class Snapshot:
    """``program`` is the copy. Unless ``is_faithful``, the digest holds only in this process."""

    def __init__(self, function: Any) -> None:
        self.is_faithful = True
        self.program = scalar_calls.Program()
        self._record: list[Any] = [np.__version__]
        self._copies: dict[Any, tuple[int, Any]] = {}
        self._readers: list[Callable[[], Any]] = []
        self._values: list[Any] = []  # They also keep each id in the record from being reused.
        self._tables: list[tuple[Any, Any]] = []
        original: Any = python_function(function)
        if reason := refusal_of(original.__code__):
            raise TypeError(reason)
        self.program.entry = self._function(function)
        self.signature = inspect.signature(original, follow_wrapped=False)
        self.positional: int = original.__code__.co_argcount
        self.digest = hashlib.sha256(repr(self._record).encode()).hexdigest()
        del self._record, self._copies

    def __repr__(self) -> str:
        return self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return type(other) is Snapshot and self.digest == other.digest

    def is_current(self) -> bool:
        if not all(map(operator.is_, map(operator.call, self._readers), self._values)):
            return False
        return not self._tables or all(_contents(x) == before for x, before in self._tables)

    def _watched(self, read: Callable[..., Any], *arguments: Any) -> Any:
        self._readers.append(functools.partial(read, *arguments))
        self._values.append(read(*arguments))
        return self._values[-1]

    def _copy(self, value: Any, names: tuple[str, ...]) -> Any:
        """Records the value. ``names`` are the attributes that the code may take of a module."""
        kind, note = type(value), self._record.append
        if kind in _PLAIN or value is _MISSING:
            note(() if value is _MISSING else [value])
        elif kind in (float, complex) or isinstance(value, np.number | np.bool_):
            note((kind.__name__, _contents(np.array(value))))  # A NaN's repr has no sign.
        elif kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_make")):
            note((kind.__name__, getattr(kind, "_fields", None), len(value)))
            return tuple.__new__(kind, [self._copy(item, names) for item in value])
        elif isinstance(value, np.ndarray | np.void):
            return self._table(value)
        elif isinstance(value, enum.Enum | enum.EnumType):
            members: Any = (kind if isinstance(value, enum.Enum) else value).__members__
            note((repr(value), list(members)))
            self._copy(tuple(member.value for member in members.values()), ())
        elif isinstance(value, np.dtype) or scalar_calls.is_number_type(value):
            note((kind.__name__, repr(value)))
        elif name := _known_name(value):
            note(name)
            for each in names if isinstance(value, types.ModuleType) else ():
                if isinstance(vars(value).get(each), numbers.Number):  # Such as ``math.pi``.
                    self._copy(self._watched(vars(value).get, each), ())
        elif isinstance(value, types.ModuleType):
            return self._module(value, names)
        elif python_function(value) and not scalar_calls.is_overloaded(value):
            return self._function(value)
        elif hasattr(kind, "__cuda_array_interface__"):  # Nothing would order the work on it.
            return self._refused("it captures a device array; pass that as an argument")
        else:
            note(id(value))
            self.is_faithful = False
            self.program.held.append(value)
        return value

    def _refused(self, reason: str) -> object:
        """Something that Numba cannot type, so that only a use of it is an error."""
        self._record.append(reason)
        self.program.refusals.append(reason)
        return object()

    def _table(self, table: Any) -> Any:
        if table.nbytes > _MOST_TABLE_BYTES:
            return self._refused(
                f"it captures a host array of more than {_MOST_TABLE_BYTES:,} bytes; index that "
                "on the device with take, and pass the result as an argument"
            )
        copy = table.copy()
        self._tables.append((table, _contents(copy)))
        self._record.append((type(table).__name__, _contents(copy)))
        return copy

    def _known_copy(self, key: Any) -> Any:
        number, copy = self._copies.get(key, (None, None))
        self._record.append(("copy", number))
        return copy

    def _module(self, module: types.ModuleType, names: tuple[str, ...]) -> Any:
        if (copy := self._known_copy(key := (id(module), names))) is None:
            copy = types.ModuleType(module.__name__)
            self._copies[key] = len(self._record), copy
            for name in names:
                value = self._copy(self._watched(getattr, module, name, _MISSING), names)
                if value is not _MISSING:
                    setattr(copy, name, value)
        return copy

    def _function(self, given: Any) -> Any:
        """A jitted function is copied too, since its compiled code may be out of date."""
        if source := source_of(given):
            return self._function(source.function)
        if (known := self._known_copy(id(given))) is not None:
            return known
        function: Any = python_function(given)
        code = self._watched(getattr, function, "__code__")
        if reason := refusal_of(code):
            return self._refused(reason)
        codes, options = list(_codes_in(code)), scalar_calls.options_of(given)
        names = tuple(dict.fromkeys(name for each in codes for name in each.co_names))
        self._record.append((_described(code), options))

        namespace = {"__name__": function.__globals__.get("__name__")}
        cells = tuple(types.CellType() for _ in code.co_freevars)
        defaults = self._copy(self._watched(getattr, function, "__defaults__"), names)
        keywords = self._watched(getattr, function, "__kwdefaults__") or {}
        self._record.append(list(keywords))
        keywords = {k: self._copy(self._watched(keywords.get, k), names) for k in keywords}
        if code.co_kwonlyargcount and not code.co_flags & inspect.CO_VARARGS:
            # Numba mishandles keyword-only parameters, so they become ordinary ones.
            first, count = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
            later = [keywords.get(name, _MISSING) for name in code.co_varnames[first:count]]
            defaults = (*(defaults or ()), *later)
            code = code.replace(co_argcount=count, co_kwonlyargcount=0)
        copy = types.FunctionType(code, namespace, None, defaults, cells)
        jitted = self.program.jit(copy, options)
        self._copies[id(given)] = len(self._record), jitted  # What follows may lead back to it.

        for name in dict.fromkeys(name for each in codes for name in _globals_in(each)):
            if (value := self._watched(function.__globals__.get, name, _MISSING)) is _MISSING:
                value = self._watched(function.__builtins__.get, name, _MISSING)
            if (value := self._copy(value, names)) is not _MISSING:
                namespace[name] = value
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self._copy(self._watched(_cell_contents, original), names)
        return jitted


def _contents(table: Any) -> tuple[Any, ...]:
    return table.dtype, table.shape, table.tobytes()


def _cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _known_name(value: Any) -> str | None:
    """That of a module, function or class which Numba implements itself."""
    if isinstance(value, types.ModuleType):
        return value.__name__ if value.__name__.partition(".")[0] in _KNOWN else None
    name = getattr(value, "__name__", None) if callable(value) else None
    if isinstance(value, np.ufunc):  # Older ones name no module.
        return f"numpy.{name}" if getattr(np, str(name), None) is value else None
    module = str(getattr(value, "__module__", "")) if name else ""
    is_there = getattr(sys.modules.get(module), str(name), None) is value  # Not a wrapper of it.
    return f"{module}.{name}" if is_there and module.partition(".")[0] in _KNOWN else None


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _globals_in(code: types.CodeType) -> list[str]:
    return [x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"]


def _described(constant: Any) -> Any:
    """Code without its file and lines, so that moving a function compiles nothing."""
    if isinstance(constant, types.CodeType):
        return _CODE_FIELDS(constant), list(map(_described, constant.co_consts))
    if isinstance(constant, frozenset):  # Its order differs between processes.
        return sorted(map(repr, constant))
    return repr(constant)
