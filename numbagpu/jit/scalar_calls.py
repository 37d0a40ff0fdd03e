"""Has Numba type and compile a caller's scalar function, and calls that from a symbolic kernel."""

from __future__ import annotations

import contextlib
import inspect
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from numbagpu.core.errors import NoDeviceError
from numbagpu.core.scalar_functions import clipping_indices, marked_for_clipping
from numbagpu.jit.availability import HAVE_NUMBA_CUDA
from numbagpu.jit.language import cuda, types
from numbagpu.jit.symbolic.items import PARTS, Complex, Item, Value, constant, emitting, select

Divide = Callable[[Complex, Complex], Complex]
_NUMBER = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")


class Options(NamedTuple):
    """What a jitted function's decorator says of its values."""

    fastmath: bool = False
    inline: str = "never"
    signatures: tuple[Any, ...] = ()


def is_jitted(function: Any) -> bool:
    """For the device or for the host."""
    return hasattr(type(function), "nopython_signatures") and hasattr(function, "py_func")


def options_of(function: Any) -> Options:
    if not is_jitted(function):
        return Options()
    declared = () if function._can_compile else tuple(function.nopython_signatures)
    given = function.targetoptions
    inline = "always" if given.get("inline") in ("always", True) else "never"
    return Options(bool(given.get("fastmath")), inline, declared)


def is_number_type(value: Any) -> bool:
    return isinstance(value, types.Number | types.Boolean)


def is_overloaded(function: Any) -> bool:
    """Whether an extension, such as ``@overload``, has given Numba other code for it.

    ``@register_jitable`` gives it only the function's own.
    """
    from numba.core.typing import templates as hosts
    from numba.cuda.typing import templates as devices

    registries = hosts.builtin_registry, devices.builtin_registry
    kinds = [kind for each in registries for known, kind in each.globals if known is function]
    return not all(map(_is_jitable, kinds))


def _is_jitable(kind: Any) -> bool:
    makers = [getattr(each, "_overload_func", None) for each in getattr(kind, "templates", [None])]
    return all(getattr(x, "__qualname__", "").startswith("register_jitable.") for x in makers)


class Program:
    """Device functions, of which ``entry`` is called.

    ``refusals`` say what was withheld from them, and ``held`` is what they share with the caller.
    A list of ``dtypes`` has one for each parameter, or None where its default is compiled in.
    """

    def __init__(self) -> None:
        self.entry: Any = None
        self.refusals: list[str] = []
        self.held: list[Any] = []
        self._declared: list[tuple[Any, tuple[Any, ...]]] = []

    def jit(self, function: Callable[..., Any], options: Options) -> Any:
        """It compiles nothing yet. ``function`` is a copy, with globals of its own."""
        if not HAVE_NUMBA_CUDA:
            raise NoDeviceError("a vectorized function needs numba-cuda, which is not installed")
        settings = {"debug": False, "fastmath": options.fastmath, "inline": options.inline}
        jitted = cuda.jit(device=True, **settings)(marked_for_clipping(function))
        if options.signatures:
            self._declared.append((jitted, options.signatures))
        return jitted

    def result_dtype(self, dtypes: Sequence[str | None], divide: Divide) -> str:
        return _dtype_of(self._compiled(dtypes, divide).signature.return_type)

    def call(self, dtypes: Sequence[str | None], divide: Divide, values: Sequence[Value]) -> Value:
        """An operation that has no value, such as a range with a step of 0, gives NaN or zero."""
        context, builder = emitting.get()
        compiled, given = self._compiled(dtypes, divide), iter(values)
        signature = compiled.signature
        arguments = [
            context.cast(builder, _packed(next(given)), _type_of(dtype), kind)
            if dtype
            else context.get_constant_null(kind)
            for dtype, kind in zip(dtypes, signature.args, strict=True)
        ]
        context.add_linking_libs([compiled.library])
        status, result = context.call_internal_no_propagate(
            builder, compiled.fndesc, signature, arguments
        )
        dtype = _dtype_of(signature.return_type)
        failure = {"c": complex(math.nan, math.nan), "f": math.nan}.get(dtype[0], 0)
        is_failed = Item("bool", status.is_error)
        return select(is_failed, constant(failure, dtype), _unpacked(result, dtype))

    def _compiled(self, dtypes: Sequence[str | None], divide: Divide) -> Any:
        from numba.cuda.core.compiler_lock import global_compiler_lock

        entry, name = self.entry, self.entry.py_func.__name__
        parameters = inspect.signature(entry.py_func).parameters.values()
        kinds = tuple(
            _type_of(dtype) if dtype else types.Omitted(parameter.default)
            for dtype, parameter in zip(dtypes, parameters, strict=True)
        )
        try:
            target = entry.targetctx
            with global_compiler_lock, _dividing(target, divide), clipping_indices(target, types):
                self._compile_declared()
                if not entry._can_compile:
                    kinds = _best_declared(entry, kinds)
                compiled = entry.compile_device(kinds)
        except Exception as error:  # Numba's front end raises many types.
            reasons = "".join(f"{reason}. " for reason in dict.fromkeys(self.refusals))
            raise TypeError(
                f"Numba cannot compile {name}({', '.join(map(str, kinds))}) for the device. It may "
                "use numbers, tuples, small host arrays, math, cmath and functions like itself"
                f"{', but ' if reasons else '. '}{reasons}Numba says:\n{error}"
            ) from None
        returned = compiled.signature.return_type
        if not _NUMBER.fullmatch(_dtype_of(returned)):
            raise TypeError(
                f"{name} must return one number on every path, but it returns {returned}; for "
                "several results, vectorize a function for each and call them inside @fuse"
            )
        return compiled

    def _compile_declared(self) -> None:
        for jitted, signatures in reversed(self._declared):  # Callees come after their callers.
            for signature in signatures:
                jitted.compile_device(tuple(signature.args), signature.return_type)
            jitted.disable_compile()


def _best_declared(jitted: Any, kinds: tuple[Any, ...]) -> tuple[Any, ...]:
    declared = jitted.nopython_signatures
    if (best := jitted.typingctx.resolve_overload(jitted.py_func, declared, kinds, {})) is None:
        raise TypeError(f"it is declared only as {declared}")
    return tuple(best.args)


@contextlib.contextmanager
def _dividing(target: Any, divide: Divide) -> Iterator[None]:
    """Numba's own complex division raises at zero, whatever the error model."""

    def lowered(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        token = emitting.set((context, builder))
        try:
            return _packed(divide(*(_unpacked(x, str(signature.return_type)) for x in arguments)))
        finally:
            emitting.reset(token)

    target.refresh()
    tables = [target._defns[operator.truediv], target._defns[operator.itruediv]]
    added = [(table, (_type_of(dtype),) * 2) for table in tables for dtype in PARTS]
    for table, kinds in added:
        table.append(lowered, kinds)
    try:
        yield
    finally:  # The caller's own kernels must compile as they always did.
        for table, kinds in added:
            table.versions.remove((kinds, lowered))
            table._cache.clear()


def _type_of(dtype: str) -> Any:
    return types.boolean if dtype == "bool" else getattr(types, dtype)


def _dtype_of(kind: Any) -> str:
    return str(types.unliteral(kind))


def _packed(x: Value) -> Any:
    if not isinstance(x, Complex):
        return x.llvm
    context, builder = emitting.get()
    pair = context.get_constant_undef(_type_of(x.dtype))
    return builder.insert_value(builder.insert_value(pair, x.real.llvm, 0), x.imag.llvm, 1)


def _unpacked(llvm: Any, dtype: str) -> Value:
    if dtype not in PARTS:
        return Item(dtype, llvm)
    return Complex(*(Item(PARTS[dtype], emitting.get()[1].extract_value(llvm, k)) for k in (0, 1)))
