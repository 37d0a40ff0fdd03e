"""Loops that are certain to be unrolled, so that the local arrays they index stay in registers."""

from __future__ import annotations

from typing import Any

from numba import typeof

from numbagpu.jit.language import intrinsic, types


def unrolled(count: int, body: Any) -> Any:
    """``each(arguments)`` calls the device function ``body(k, *arguments)`` for k below ``count``.

    NVVM unrolls a plain loop only while its own measure of the result stays small.
    """

    def each(typing: Any, arguments: Any) -> Any:
        function = typeof(body)
        signature = typing.resolve_function_type(function, (types.int64, *arguments), {})

        def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
            call = context.get_function(function, signature)
            values = [builder.extract_value(args[0], k) for k in range(len(arguments))]
            for k in range(count):
                call(builder, [context.get_constant(types.int64, k), *values])

        return types.void(arguments), codegen

    return intrinsic(each)
