"""``fft.Plan``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numba.core.errors import NumbaError

from numbagpu.arrays import Out
from numbagpu.core.layout import DType, Ints, View, as_dtype, as_shape, dense_strides
from numbagpu.fft import rules
from numbagpu.fft.cufft import functions
from numbagpu.fft.cufft.callbacks import Job, plan_fused, plan_passes
from numbagpu.fft.cufft.linking import RefusedError
from numbagpu.fft.cufft.sides import fusible_transform
from numbagpu.fft.planner import plan_transform
from numbagpu.fft.rules import as_axes, as_lengths
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.dispatch.call import prepare, run
from numbagpu.runtime.dispatch.foreign import adopt_input
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.memory import plans
from numbagpu.runtime.memory.operands import layout_of

_KINDS = ("fft", "ifft", "rfft", "irfft")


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
    """``fftn``, ``ifftn``, ``rfftn`` or ``irfftn`` for inputs of one shape and dtype.

    It plans at once, for C-ordered input on the current device, and for any other layout when it
    first meets it. What it has planned is safe from eviction until ``close``. Any thread may
    execute it, on any stream.

    ``load(x, i, *parameters)`` returns item ``i`` of the transform's input, and
    ``store(out, i, value, *parameters)`` receives item ``i`` of its output, both in C order. They
    see the arguments of ``execute`` as flat arrays, of any size and dtype, and may write only to
    ``out``. Give each as a function, or as ``(function, *parameters)`` with device arrays and
    numbers. Numba compiles them at the first execution. ``is_fused`` says whether they run inside
    cuFFT's kernels, or else in passes of their own. If cuFFT then refuses them it turns False, and
    ``refusal`` has the error's text.
    """

    _may_link = True  # Until cuFFT refuses the callback that normalises.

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
        if kind not in _KINDS:
            raise ValueError(f"kind must be one of {', '.join(_KINDS)}, not {kind!r}")
        self.shape, self.dtype, self.kind = as_shape(shape), as_dtype(dtype), kind
        lengths, axes = as_lengths(s), as_axes(axes)
        recipe = rules.recipe(kind, self.shape, self.dtype, lengths, axes, norm)
        self.out_shape, self.out_dtype = recipe.shape, recipe.dtype
        self._request = (kind, lengths, axes, norm, False)
        self._held: set[plans.Plan] | None = set()
        self._job: Job | None = None
        self._arrays: tuple[Any, ...] = ()
        self.is_fused = False
        self.refusal: str | None = None
        device = current_device()
        if load is None and store is None:
            strides = dense_strides(self.shape, self.dtype.itemsize)
            layout = layout_of(self.shape, strides, self.dtype, 0, device)
            try:
                prepare(plan_held, self._key(), layout, self._held)
            except RefusedError:
                self._may_link = False
                prepare(plan_held, self._key(), layout, self._held)
            return
        loader, load_arrays = functions.bind("load", load)
        storer, store_arrays = functions.bind("store", store)
        if axes is None:
            axes = tuple(range(-len(self.shape if s is None else s), 0))
        self._job = Job(kind, self.shape, lengths, axes, recipe, loader, storer)
        self._arrays = load_arrays + store_arrays
        transform = fusible_transform(recipe, self.shape, load is not None, store is not None)
        self.is_fused = transform is not None

    def execute(self, x: Any, *, out: Out | None = None, stream: Any = None) -> Out:
        arrays, job, held = self._arrays, self._job, self._held
        if held is None:
            raise ValueError("the plan is closed; make a new one")
        if job is None:
            try:
                return run(plan_held, self._key(), (x,), out, stream, None, held)
            except RefusedError:
                self._may_link = False
            return run(plan_held, self._key(), (x,), out, stream, None, held)
        if job.load is None:
            _check_input(adopt_input(x)._layout.view, self.shape, self.dtype)
        try:
            if self.is_fused:
                try:
                    return run(plan_fused, job, (x, *arrays), out, stream, None, held)
                except RefusedError as error:
                    self.is_fused, self.refusal = False, str(error)
            return run(plan_passes, job, (x, *arrays), out, stream, None, held)
        except NumbaError as error:
            raise TypeError(
                "Numba could not compile load or store. They are device functions, in which x and "
                f"out have one axis, and only out may be written.\n{error}"
            ) from None

    def _key(self) -> tuple[Any, ...]:
        return self._request, self.shape, self.dtype, self._may_link

    def close(self) -> None:
        """Lets go of the vendor's plans and the parameters. Queued work is not disturbed."""
        self._held = None
        self._arrays = ()
        plans.destroy_retired()

    def __getstate__(self) -> dict[str, Any]:
        """The vendor's plans stay behind, and are made again at the first execution."""
        held: set[plans.Plan] | None = None if self._held is None else set()
        return vars(self) | {"_held": held, "_arrays": tuple(map(adopt_input, self._arrays))}

    def __enter__(self) -> Plan:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
