"""``Contraction``: an einsum that is planned ahead, and keeps its plans."""

from __future__ import annotations

from typing import Any

from numbagpu.arrays import Out
from numbagpu.core.layout import DType, Ints, as_dtype, dtype_name
from numbagpu.ops.scalars import as_scalar
from numbagpu.runtime.dispatch.call import prepare_program, run
from numbagpu.runtime.dispatch.foreign import adopt, adopt_input
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.memory import plans
from numbagpu.tensor import paths
from numbagpu.tensor.einsum import operand_numbers, separated, with_numbers_on_device
from numbagpu.tensor.planner import Options, plan
from numbagpu.tensor.subscripts import Sublists, resolve

__all__ = ["Contraction"]


def plan_contraction(builder: Builder, key: tuple[Any, ...]) -> None:
    """``key`` is that of ``einsum``, and then each operand's shape and dtype."""
    options, *forms = key
    if len(builder.inputs) != len(forms):
        raise ValueError(f"the contraction has {len(forms)} operands, not {len(builder.inputs)}")
    for number, (x, (shape, dtype)) in enumerate(zip(builder.inputs, forms, strict=True)):
        if (x.shape, x.dtype) != (shape, dtype):
            raise (TypeError if x.shape == shape else ValueError)(
                f"operand {number} is {x.dtype} of shape {x.shape}, but the contraction was "
                f"planned for {dtype} of shape {shape}; make another, or use einsum"
            )
    plan(builder, options)


class Contraction:
    """An ``einsum`` that is planned ahead, and keeps its plans until it is closed.

    Call it with operands of the examples' shapes and dtypes. It can be used in a ``with``
    statement, which closes it, and can be pickled.

    Parameters
    ----------
    subscripts, *operands, out
        As for ``einsum``, but the arrays are only examples: none is read, written or kept.
    dtype, optimize, memory_limit, conj, precision, autotune, order, casting
        As for ``einsum``. They hold for every call. Tuning happens here, and waits for the device.
    alpha, beta, stream
        As for ``einsum``. They are the defaults of each call.

    Attributes
    ----------
    shape : tuple of int
        The result's shape.
    dtype : numpy.dtype
        The result's dtype.
    path : list of tuple of int
        The order of the steps, as opt_einsum writes it.
    routes : list of str
        What runs each step, such as "cuBLAS", for the examples' layouts.
    flops : int
        The number of operations, as opt_einsum counts them.
    workspace_bytes : int
        The scratch that a call takes from its stream, intermediates included.

    Raises
    ------
    ValueError, TypeError, OutOfMemoryError
        As ``einsum`` does.

    Examples
    --------
    >>> a = ng.to_device(np.array([[1, 2], [3, 4]], "float32"))
    >>> with ng.Contraction("ij,jk->ik", a, a) as product:
    ...     print(product.flops, ng.to_host(product(a, a)).tolist())
    16 [[7.0, 10.0], [15.0, 22.0]]
    """

    __module__ = "numbagpu"  # Which is what a pickle names.

    def __init__(
        self,
        subscripts: Any,
        *operands: Any,
        out: Any = None,
        dtype: Any = None,
        optimize: Any = True,
        memory_limit: Any = None,
        alpha: complex = 1,
        beta: complex = 0,
        conj: Any = (),
        precision: str | None = None,
        autotune: bool = False,
        order: str | None = None,
        casting: str = "safe",
        stream: Any = None,
    ) -> None:
        subscripts, examples = separated(subscripts, operands)
        layouts = [adopt_input(x)._layout for x in with_numbers_on_device(examples, out, stream)]
        self._forms = [(x.view.shape, x.view.dtype) for x in layouts]
        expression = resolve(subscripts, [shape for shape, _ in self._forms])
        optimize, memory_limit = paths.hashable(optimize, memory_limit)
        path = paths.find(expression, optimize, paths.item_limit(expression, memory_limit))
        self._alpha, self._beta = alpha, beta = as_scalar(alpha, "alpha"), as_scalar(beta, "beta")
        name = None if dtype is None else dtype_name(dtype)
        conj = operand_numbers(conj)
        self._options: tuple[Any, ...] = (
            subscripts, name, path, memory_limit, conj, precision, autotune, order, casting
        )  # fmt: skip
        self._stream = stream
        self._closed = False
        self._plans: set[plans.Plan] = set()
        key = Options(*self._options, type(alpha), type(beta), alpha != 1, beta != 0)
        target = None if out is None else adopt(out)._layout
        parameters = (key, *self._forms)
        program = prepare_program(plan_contraction, parameters, layouts, target, self._plans)

        self.path: list[Ints] = list(path)
        self.routes: list[str] = list(program.report.routes)
        self.flops = paths.flops(expression, path)
        work_bytes = max((each.workspace_bytes for each in self._plans), default=0)
        self.workspace_bytes = program.scratch_bytes + work_bytes
        self.shape: Ints = expression.shape
        self.dtype: DType = program.result.view.dtype

    def execute(
        self,
        *operands: Any,
        out: Out | None = None,
        alpha: complex | None = None,
        beta: complex | None = None,
        stream: Any = None,
    ) -> Out:
        """Queue the contraction of these operands. Calling the object does the same.

        Parameters
        ----------
        *operands : CUDA arrays or numbers
            Of the examples' shapes and dtypes. A new layout is planned when it is first met.
        out : CUDA array, optional
            Of the result's shape. It may overlap the operands.
        alpha, beta : number, optional
            As for ``einsum``, by default those that the contraction was made with.
        stream : stream, optional
            By default the one that it was made with, or else the first operand's.

        Returns
        -------
        array
            ``out``, or a new array. It is never a view of an operand.

        Raises
        ------
        ValueError
            If it is closed, or the operands differ from the examples in number or in shape.
        TypeError
            If an operand's dtype differs from its example's.

        Examples
        --------
        >>> x, total = ng.to_device(np.ones(3, "float32")), ng.zeros((), "float32")
        >>> dot = ng.Contraction("i,i", x, x, out=total, beta=1)
        >>> [dot.execute(x, x, out=total).item() for _ in range(2)]
        [3.0, 6.0]
        """
        if self._closed:
            raise ValueError("the contraction is closed; make a new one")
        alpha = self._alpha if alpha is None else as_scalar(alpha, "alpha")
        beta = self._beta if beta is None else as_scalar(beta, "beta")
        stream = self._stream if stream is None else stream
        arrays = with_numbers_on_device(operands, out, stream)
        key = (*self._options, type(alpha), type(beta), alpha != 1, beta != 0)
        parameters = (key, *self._forms)
        return run(plan_contraction, parameters, arrays, out, stream, (alpha, beta), self._plans)

    __call__ = execute

    def close(self) -> None:
        """Release the plans. Work that is already queued still finishes, and later calls raise.

        Examples
        --------
        >>> x = ng.zeros(3, "float32")
        >>> dot = ng.Contraction("i,i", x, x)
        >>> dot.close()
        >>> dot(x, x)
        Traceback (most recent call last):
        ValueError: the contraction is closed; make a new one
        """
        self._closed = True
        self._plans.clear()
        plans.destroy_retired()

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """The plans and the default stream stay behind. It plans again at its first execution."""
        subscripts, *options = self._options
        state = vars(self) | {
            # Plain tuples and names, so that a stored pickle depends on no private class.
            "_options": (subscripts if isinstance(subscripts, str) else (*subscripts,), *options),
            "_forms": [(shape, dtype.name) for shape, dtype in self._forms],
            "dtype": self.dtype.name,
            "_plans": None,
            "_stream": None,
        }
        return object.__new__, (type(self),), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        subscripts, *options = state["_options"]
        vars(self).update(state, _plans=set(), dtype=as_dtype(state["dtype"]))
        subscripts = subscripts if isinstance(subscripts, str) else Sublists(*subscripts)
        self._options = (subscripts, *options)
        self._forms = [(shape, as_dtype(dtype)) for shape, dtype in state["_forms"]]

    def __copy__(self) -> Contraction:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _plans=set(self._plans))
        return twin

    def __enter__(self) -> Contraction:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"Contraction(shape={self.shape}, dtype={self.dtype}, path={self.path}, "
            f"routes={self.routes}, flops={self.flops}, workspace_bytes={self.workspace_bytes})"
        )
