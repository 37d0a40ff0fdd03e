"""Numbers of any dtype that are known only at run time, and NumPy's casts between them."""

from __future__ import annotations

import contextvars
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from numbagpu.jit.intrinsics import instructions
from numbagpu.jit.language import types

HALVES = ("float16", "bfloat16")  # These are held as their bits, and have no arithmetic.
PARTS = {"complex64": "float32", "complex128": "float64"}
_TYPES = {
    "bool": ir.IntType(1),
    **{f"{sign}int{bits}": ir.IntType(bits) for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(HALVES, ir.IntType(16)),
    "float32": ir.FloatType(),
    "float64": ir.DoubleType(),
}

# Numba's target context and llvmlite's builder, while a kernel is being written.
emitting: contextvars.ContextVar[tuple[Any, Any]] = contextvars.ContextVar("emitting")


def builder() -> Any:
    return emitting.get()[1]


def _arithmetic(
    signed: str, unsigned: str, floating: str = "", reflected: bool = False
) -> Callable[[Item, Any], Item]:
    """The operator that is one of these instructions, by the kind of its operands."""

    def operator(self: Item, other: Any) -> Item:
        name = {"i": signed, "f": floating}.get(self.kind, unsigned)
        operands = (self.llvm, self.like(other).llvm)[:: -1 if reflected else 1]
        return Item(self.dtype, getattr(builder(), name)(*operands))

    return operator


def _comparison(relation: str) -> Callable[[Item, Any], Item]:
    def operator(self: Item, other: Any) -> Item:
        floating = "fcmp_unordered" if relation == "!=" else "fcmp_ordered"
        name = {"i": "icmp_signed", "f": floating}.get(self.kind, "icmp_unsigned")
        return Item("bool", getattr(builder(), name)(relation, self.llvm, self.like(other).llvm))

    return operator


class Item:
    """A real number or a bool. The other operand has the same dtype, or is a Python number.

    Integers behave as the machine's: they wrap, ``//`` and ``%`` round towards zero, and dividing
    by zero or shifting by the whole width is undefined.
    """

    __slots__ = ("dtype", "llvm")

    def __init__(self, dtype: str, llvm: Any) -> None:
        self.dtype, self.llvm = dtype, llvm

    @property
    def kind(self) -> str:
        return "f" if self.dtype in HALVES else self.dtype[0]

    @property
    def width(self) -> int:
        """In bits."""
        return 1 if self.dtype == "bool" else int(self.dtype.lstrip("abfilnotu"))

    def like(self, other: Any) -> Item:
        if not isinstance(other, Item):
            return constant(other, self.dtype)  # type: ignore[no-any-return]
        if other.dtype != self.dtype:
            raise TypeError(f"cast the {other.dtype} to {self.dtype} first")
        return other

    def to(self, dtype: str) -> Any:
        return cast(self, dtype)

    __add__ = __radd__ = _arithmetic("add", "add", "fadd")
    __sub__ = _arithmetic("sub", "sub", "fsub")
    __rsub__ = _arithmetic("sub", "sub", "fsub", reflected=True)
    __mul__ = __rmul__ = _arithmetic("mul", "mul", "fmul")
    __truediv__ = _arithmetic("", "", "fdiv")
    __rtruediv__ = _arithmetic("", "", "fdiv", reflected=True)
    __floordiv__ = _arithmetic("sdiv", "udiv")
    __mod__ = _arithmetic("srem", "urem")
    __and__ = _arithmetic("and_", "and_")
    __or__ = _arithmetic("or_", "or_")
    __xor__ = _arithmetic("xor", "xor")
    __lshift__ = _arithmetic("shl", "shl")
    __rlshift__ = _arithmetic("shl", "shl", reflected=True)
    __rshift__ = _arithmetic("ashr", "lshr")
    __rrshift__ = _arithmetic("ashr", "lshr", reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))  # type: ignore[assignment]

    def __neg__(self) -> Item:
        return (-0.0 if self.kind == "f" else 0) - self

    def __invert__(self) -> Item:
        return Item(self.dtype, builder().not_(self.llvm))

    def __abs__(self) -> Item:
        if self.kind == "f":
            return libdevice("fabs", self)
        return select(self < 0, -self, self) if self.kind == "i" else self

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time; use select or only_if")


@dataclasses.dataclass(frozen=True, eq=False)
class Complex:
    real: Item
    imag: Item

    @property
    def dtype(self) -> str:
        return f"complex{2 * self.real.width}"

    @property
    def kind(self) -> str:
        return "c"

    def like(self, other: Any) -> Complex:
        return other if isinstance(other, Complex) else constant(other, self.dtype)

    def to(self, dtype: str) -> Any:
        return cast(self, dtype)

    def __add__(self, other: Any) -> Complex:
        other = self.like(other)
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> Complex:
        other = self.like(other)
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Any) -> Complex:
        a, b = self, self.like(other)
        return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def scaled(self, factor: Item | float) -> Complex:
        """It keeps the parts apart, so that an infinity makes no NaN."""
        return Complex(self.real * factor, self.imag * factor)


Value = Any  # An ``Item`` or a ``Complex``, by a dtype that no type checker knows.


def item_bytes(dtype: str) -> int:
    return 2 if dtype in HALVES else np.dtype(dtype).itemsize


def constant(number: Any, dtype: str) -> Value:
    if dtype in PARTS:
        return Complex(constant(number.real, PARTS[dtype]), constant(number.imag, PARTS[dtype]))
    if dtype in HALVES:
        return Item(dtype, _TYPES[dtype](int(np.array(number, dtype).view("u2"))))
    return Item(dtype, _TYPES[dtype](float(number) if dtype[0] == "f" else int(number)))


def undefined(dtype: str) -> Value:
    """Whatever a register holds already."""
    if dtype in PARTS:
        return Complex(undefined(PARTS[dtype]), undefined(PARTS[dtype]))
    return Item(dtype, _TYPES[dtype](ir.Undefined))


def select(condition: Item, if_true: Any, if_false: Any) -> Value:
    """One of the two may be a Python number."""
    model = if_true if isinstance(if_true, Item | Complex) else if_false
    a: Value = model.like(if_true)
    b: Value = model.like(if_false)
    if isinstance(a, Complex):
        return Complex(select(condition, a.real, b.real), select(condition, a.imag, b.imag))
    return Item(a.dtype, builder().select(condition.llvm, a.llvm, b.llvm))


def reinterpret(x: Item, dtype: str) -> Item:
    """The same bits."""
    return Item(dtype, builder().bitcast(x.llvm, _TYPES[dtype]))


def declared(name: str, result: Any, *parameters: Any) -> Any:
    module = builder().module
    return module.globals.get(name) or ir.Function(
        module, ir.FunctionType(result, parameters), name
    )


def libdevice(name: str, x: Item, *others: Any) -> Item:
    """C's function of that name, in the precision of ``x``."""
    arguments = [x.like(each).llvm for each in (x, *others)]
    suffix = "f" * (x.dtype == "float32")
    function = declared(f"__nv_{name}{suffix}", x.llvm.type, *[x.llvm.type] * len(arguments))
    return Item(x.dtype, builder().call(function, arguments))


def fma(a: Item, b: Item | float, c: Item) -> Item:
    """``a * b + c``, rounded once."""
    kind = a.llvm.type
    function = builder().module.declare_intrinsic(
        "llvm.fma", [kind], ir.FunctionType(kind, [kind] * 3)
    )
    return Item(a.dtype, builder().call(function, (a.llvm, a.like(b).llvm, c.llvm)))


def instruction(intrinsic: Any, dtype: str, *arguments: Item) -> Item:
    """One of ``instructions``, whose signature is fixed."""
    signature, generate = intrinsic._defn(None, *[types.none] * len(arguments))
    return Item(dtype, generate(*emitting.get(), signature, [x.llvm for x in arguments]))


def high_product(a: Item, b: Item) -> Item:
    """The upper half of the unsigned product of two 64-bit words."""
    return instruction(instructions.multiply_high, a.dtype, a, b)


def add_wide_product(a: Item, b: Item, word: Item) -> Item:
    """As ``instructions.add_wide_product``."""
    return instruction(instructions.add_wide_product, word.dtype, a, b, word)


def permute_bytes(low: Item, high: Item, digits: int) -> Item:
    """Each hexadecimal digit picks one of the eight bytes of two uint32."""
    word = low.llvm.type
    function = declared("llvm.nvvm.prmt", word, word, word, word)
    return Item(low.dtype, builder().call(function, (low.llvm, high.llvm, word(digits))))


def opaque(word: Item) -> Item:
    """As ``instructions.opaque``."""
    return instruction(instructions.opaque, word.dtype, word)


def cast(x: Value, dtype: str) -> Value:
    """As ``astype``."""
    if x.dtype == dtype:
        return x
    if isinstance(x, Complex):
        if dtype in PARTS:
            return Complex(cast(x.real, PARTS[dtype]), cast(x.imag, PARTS[dtype]))
        return (x.real != 0) | (x.imag != 0) if dtype == "bool" else cast(x.real, dtype)
    if dtype in PARTS:
        return Complex(cast(x, PARTS[dtype]), constant(0, PARTS[dtype]))
    if x.dtype in HALVES:
        is_half = x.dtype == "float16"
        widen = instructions.half_to_single if is_half else instructions.bfloat_to_single
        return cast(instruction(widen, "float32", x), dtype)
    if dtype == "float16" and x.dtype == "float64":
        return instruction(instructions.double_to_half, dtype, x)
    if dtype in HALVES:
        # An integer that float32 rounds is infinite as a half anyway. For a bfloat16, ml_dtypes and
        # PyTorch round twice too.
        is_half = dtype == "float16"
        narrow = instructions.single_to_half if is_half else instructions.single_to_bfloat
        return instruction(narrow, dtype, cast(x, "float32"))
    return x != 0 if dtype == "bool" else _converted(x, dtype)


def _converted(x: Item, dtype: str) -> Item:
    """To a float or an integer that the machine has."""

    def by(instruction: str, to: str = dtype) -> Item:
        return Item(to, getattr(builder(), instruction)(x.llvm, _TYPES[to]))

    if dtype[0] == "f":
        resize = "fpext" if dtype == "float64" else "fptrunc"
        return by({"f": resize, "i": "sitofp"}.get(x.kind, "uitofp"))
    if x.kind == "f":  # Out of range, the GPU's own narrow conversions saturate, and NumPy's wrap.
        wrapped: Item = cast(by("fptosi", "int64"), dtype)
        return select(x < 0, wrapped, by("fptoui")) if dtype == "uint64" else wrapped
    if _TYPES[dtype].width <= x.width:
        return by("trunc")
    return by("sext" if x.kind == "i" else "zext")
