"""Points on the unit circle, in the precision of their argument."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from numbagpu.jit.language import intrinsic, types


@intrinsic
def half_turns(_: Any, t: Any) -> Any:
    """``exp(i pi t)``. With sincospi, no rounded pi enters the argument."""
    is_single = t == types.float32
    result = types.complex64 if is_single else types.complex128
    name = "__nv_sincospif" if is_single else "__nv_sincospi"

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        real, module = args[0].type, builder.module
        kind = ir.FunctionType(ir.VoidType(), [real, real.as_pointer(), real.as_pointer()])
        with builder.goto_entry_block():
            sine, cosine = builder.alloca(real), builder.alloca(real)
        function = module.globals.get(name) or ir.Function(module, kind, name)
        builder.call(function, [args[0], sine, cosine])
        value = context.get_value_type(result)(ir.Undefined)
        value = builder.insert_value(value, builder.load(cosine), 0)
        return builder.insert_value(value, builder.load(sine), 1)

    return result(t), codegen
