"""``fft.Plan``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numbagpu.arrays import Out
from numbagpu.core.layout import DType, Ints, View, as_dtype, as_shape, dense_strides
from numbagpu.fft import callbacks, rules, version_1
from numbagpu.fft.cufft import linking
from numbagpu.fft.transforms import plan_transform
from numbagpu.jit.intrinsics.arguments import CompileError
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.dispatch.call import prepare, run
from numbagpu.runtime.dispatch.foreign import adopt_input, is_on_device
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.memory import plans
from numbagpu.runtime.memory.operands import layout_of

__all__ = ["Plan"]


def plan_held(builder: Builder, key: tuple[Any, ...]) -> None:
    request, shape, dtype, may_link = key
    _check_input(builder.inputs[0], shape, dtype)
    plan_transform(builder, request, may_link)


def _check_input(x: View, shape: Ints, dtype: DType) -> None:
    if x.shape != shape:
        raise ValueError(f"the plan is for shape {shape}, but x has shape {x.shape}")
    if x.dtype != dtype:
        raise TypeError(f"the plan is for dtype {dtype}, but x has {x.dtype}; use astype")


class Plan:
    """`fftn`, `ifftn`, `rfftn` or `irfftn`, planned in advance for one shape and dtype.

    Without `load` or `store` it plans at once, for C-ordered input on the current device, and for
    any other layout when it first meets it. What it has planned is safe from eviction until
    `close`, which a ``with`` block calls. Any thread may execute it, on any stream. A pickle holds
    only its arguments.

    Parameters
    ----------
    shape, dtype
        Those of the transform's input.
    kind : {"fft", "ifft", "rfft", "irfft"}, default "fft"
        The transform.
    axes, s, norm
        As for `fftn`. By default every axis is transformed, so give `axes` for a batch.
    load, store : function or tuple, optional
        ``load(x, i, *parameters)`` returns item ``i`` of the transform's input, and ``store(out, i,
        value, *parameters)`` receives item ``i`` of its normalised output, both in C order. They
        see the arguments of `execute` as flat arrays, of any size and any dtype but float16, and
        may write only to ``out``. Give each as a function, or as ``(function, *parameters)`` with
        numbers and up to 16 device arrays. Numba compiles them at the first execution.

    Attributes
    ----------
    shape, dtype, kind
        As they were given.
    out_shape, out_dtype
        Those of the transform's output.
    is_fused : bool
        Whether there is a `load` or `store` that runs inside cuFFT's kernels, and not in a pass of
        its own. It turns False if cuFFT refuses them at an execution.
    refusal : str or None
        The text of cuFFT's error, if it did.

    Raises
    ------
    TypeError
        If `dtype` does not suit `kind`, or `load` or `store` does not take its parameters or refers
        to a device array that is not one of them.
    ValueError
        If `kind` is unknown, `fftn` would refuse `axes`, `s` or `norm`, or a function has over 16
        arrays.

    Notes
    -----
    A `load` or `store` runs in a pass of its own, with the same results, in these cases:

    - `s` pads or crops, a length is 1, an axis is repeated, or there are more than three axes.
    - The batch lies on both sides of the transformed axes or between them, or has over 2^30 items.
    - The transform is ``irfft`` over several axes, or ``rfft`` whose halved axis is not the
      innermost of its axes.
    - A length has a prime factor over 127, or cuFFT is older than 11.3.
    - cuFFT refuses to link the functions, which shows only after the first execution.

    Examples
    --------
    >>> def power(out, i, value):
    ...     out[i] = value.real * value.real + value.imag * value.imag
    >>> x = ng.to_device(np.float32([[1, 2, 3, 4]]))
    >>> with ng.fft.Plan(x.shape, x.dtype, kind="rfft", axes=(1,), store=power) as plan:
    ...     result = plan.execute(x, out=ng.empty(plan.out_shape, "float32"))
    >>> ng.to_host(result).round().tolist()
    [[100.0, 8.0, 4.0]]
    """

    __module__ = "numbagpu.fft"  # Which is what a pickle names. Older ones name this module.

    def __init__(
        self,
        shape: Any,
        dtype: Any,
        *,
        kind: str = "fft",
        axes: Sequence[int] | None = None,
        s: Sequence[int] | None = None,
        norm: str | None = None,
        load: Any = None,
        store: Any = None,
    ) -> None:
        rules.check_kind(kind)
        self.shape, self.dtype = as_shape(shape), as_dtype(dtype)
        self._request = (kind, rules.as_lengths(s), rules.as_axes(axes), norm, False)
        self._held: set[plans.Plan] | None = set()
        self._set_up(load, store)
        device = current_device()
        if self._callbacks is None:
            strides = dense_strides(self.shape, self.dtype.itemsize)
            self._call(prepare, layout_of(self.shape, strides, self.dtype, 0, device), self._held)

    def _set_up(self, load: Any, store: Any) -> None:
        """Derives all that a pickle leaves out."""
        self.kind, s, axes, norm, _ = self._request
        problem = rules.problem_of(self.kind, self.shape, self.dtype, s, axes, norm)
        self.out_shape, self.out_dtype = problem.shape, problem.dtype
        loader, load_arrays = callbacks.bind("load", load)
        storer, store_arrays = callbacks.bind("store", store)
        self._functions, self._arrays = {"load": load, "store": store}, load_arrays + store_arrays
        self._callbacks, self._may_link, self.is_fused = None, True, False
        self.refusal: str | None = None
        if loader or storer:
            self._callbacks = callbacks.Request(self.shape, s, axes, problem, loader, storer)
            transform = linking.fusible_transform(problem, self.shape)
            self.is_fused = transform is not None

    def execute(self, x: Any, *, out: Out | None = None, stream: Any = None) -> Out:
        """Queues the transform.

        Parameters
        ----------
        x : CUDA array
            Of the plan's shape and dtype, at any strides. With a `load`, it is whatever that reads.
        out : CUDA array, optional
            Of shape `out_shape`, and any dtype that `out_dtype` casts to under the rule
            "same_kind". With a `store`, it is whatever that writes. It may overlap `x` in any way.
        stream : stream, optional
            Where the work is queued, by default on the stream of `x`. The call does not wait.

        Returns
        -------
        CUDA array
            `out`, or else a new array of `out_shape` and `out_dtype`.

        Raises
        ------
        TypeError
            If the dtype of `x` or `out` does not suit, or Numba cannot compile `load` or `store`.
        ValueError
            If the shape of `x` or `out` does not suit, `out` is read-only, or the plan is closed.

        Examples
        --------
        >>> plan = ng.fft.Plan(2, "complex64")
        >>> ng.to_host(plan.execute(ng.to_device(np.complex64([1, 2])))).real.tolist()
        [3.0, -1.0]
        """
        arrays, request, held = self._arrays, self._callbacks, self._held
        if held is None:
            raise ValueError("the plan is closed; make a new one")
        if request is not None and request.load is None:
            _check_input(adopt_input(x)._layout.view, self.shape, self.dtype)
        try:
            result: Out = self._call(run, (x, *arrays), out, stream, None, held)
        except CompileError as error:
            if request is None:
                raise
            raise TypeError(
                "Numba could not compile load or store. They are device functions, in which x and "
                f"out have one axis, and only out may be written.\n{error}"
            ) from None
        return result

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls ``run`` or ``prepare``. Once cuFFT refuses a link, no more are tried."""
        try:
            return function(*self._planner(), *arguments)
        except linking.RefusedError as error:
            if self._callbacks is not None:
                self.refusal = str(error)
            self._may_link = self.is_fused = False
        return function(*self._planner(), *arguments)

    def _planner(self) -> tuple[Callable[..., None], Any]:
        if self._callbacks is None:
            return plan_held, (self._request, self.shape, self.dtype, self._may_link)
        return callbacks.plan_fused if self.is_fused else callbacks.plan_passes, self._callbacks

    def close(self) -> None:
        """Lets go of cuFFT's plans and the parameters. Queued work is not disturbed.

        Closing twice is harmless.

        Examples
        --------
        >>> plan = ng.fft.Plan(2, "complex64")
        >>> plan.close()
        >>> plan.execute(ng.zeros(2, "complex64"))
        Traceback (most recent call last):
        ValueError: the plan is closed; make a new one
        """
        self._held, self._functions, self._arrays = None, {}, ()
        plans.destroy_retired()

    def __getstate__(self) -> dict[str, Any]:
        """Only the arguments travel. cuFFT's plans are made again at the first execution."""
        state = {"shape": self.shape, "dtype": self.dtype, "_request": self._request}
        state["_held"] = None if self._held is None else set()
        for role, given in self._functions.items():
            if given is not None:
                function, *parameters = given if isinstance(given, tuple) else (given,)
                if function.__module__ == "__main__" or "<" in function.__qualname__:
                    # No other process could import it, but Numba's dispatcher pickles its code.
                    function = getattr(self._callbacks, role).compiled
                # Another library's array may not survive a pickle.
                parameters = [adopt_input(p) if is_on_device(p) else p for p in parameters]
                state[role] = function, *parameters
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.shape, self.dtype = state["shape"], state["dtype"]
        self._request, self._held = state["_request"], state["_held"]
        functions = version_1.functions_of(state) if "_job" in state else state
        self._set_up(functions.get("load"), functions.get("store"))

    def __enter__(self) -> Plan:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
