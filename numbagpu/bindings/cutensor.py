"""cuTENSOR contraction plans."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, NamedTuple

from numbagpu.bindings import headers
from numbagpu.bindings.headers import Library
from numbagpu.bindings.rollback import Rollback
from numbagpu.core import libraries
from numbagpu.core.errors import VendorError

_OLDEST_VERSION = 20900  # Earlier ones mishandle very large tensors.


class Tensor(NamedTuple):
    """One operand. Strides are positive and in items; ``alignment`` is in bytes."""

    modes: tuple[int, ...]
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    alignment: int
    conjugate: bool = False


class Contraction(NamedTuple):
    """All that defines a plan. ``compute`` ends a compute descriptor's name, as "32F".

    ``algorithm`` ends a name too, as "GETT". ``rank`` picks its next-best kernels, from 1.
    With ``spares_workspace``, a kernel that takes none is chosen if there is one.
    """

    dtype: str
    compute: str
    lhs: Tensor
    rhs: Tensor
    out: Tensor
    algorithm: str = "DEFAULT"
    rank: int = 0
    spares_workspace: bool = False


@functools.cache
def library() -> Library:
    cutensor = Library("cutensor", "cutensorStatus_t")
    found = cutensor.lib.cutensorGetVersion()
    if found < _OLDEST_VERSION:
        raise libraries.missing("cutensor", f"{_dotted(found)} is too old")
    return cutensor


def _dotted(number: int) -> str:
    return f"{number // 10000}.{number % 10000 // 100}.{number % 100}"


def version() -> str:
    return _dotted(library().lib.cutensorGetVersion())


def create_handle() -> Any:
    """A library handle for the current context."""
    cutensor = library()
    handle = cutensor.ffi.new("cutensorHandle_t *")
    with Rollback() as undo:
        cutensor.call("cutensorCreate", handle)
        undo.on_failure(cutensor.call, "cutensorDestroy", handle[0])
        # Plans are cached once, by numbagpu, where they are counted and can be cleared.
        cutensor.call("cutensorHandleResizePlanCache", handle[0], 0)
    return handle[0]


class NativePlan:
    """One cuTENSOR plan, for ``out = alpha * lhs . rhs + beta * out``."""

    def __init__(self, handle: Any, contraction: Contraction) -> None:
        self._cutensor = cutensor = library()
        self._handle = handle
        lib = cutensor.lib
        size = cutensor.ffi.new("uint64_t *")
        with Rollback() as undo:
            operation = self._describe(undo, contraction)
            preference = self._prefer(undo, contraction)
            plan = functools.partial(
                self._create, undo.on_failure, "Plan", "Plan", operation, preference
            )
            self._plan = None
            if contraction.spares_workspace:
                with contextlib.suppress(VendorError):  # Any other cause comes up again below.
                    self._plan = plan(0)
            if self._plan is None:
                self._plan = plan(self._estimate(operation, preference, contraction.algorithm))
            required = lib.CUTENSOR_PLAN_REQUIRED_WORKSPACE
            cutensor.call("cutensorPlanGetAttribute", handle, self._plan, required, size, 8)
        self.workspace_bytes: int = size[0]
        self._contract = cutensor.by_address("cutensorContract")

    def _create(self, register: Any, what: str, ctype: str, *args: Any) -> Any:
        """Calls ``cutensorCreate<what>`` and registers ``cutensorDestroy<ctype>``."""
        made = self._cutensor.ffi.new(f"cutensor{ctype}_t *")
        self._cutensor.call(f"cutensorCreate{what}", self._handle, made, *args)
        register(self._cutensor.call, f"cutensorDestroy{ctype}", made[0])
        return made[0]

    def _estimate(self, operation: Any, preference: Any, algorithm: str) -> int:
        lib, size = self._cutensor.lib, self._cutensor.ffi.new("uint64_t *")
        transposes = algorithm in ("TGETT", "TTGT")  # Into the workspace.
        wish = lib.CUTENSOR_WORKSPACE_MAX if transposes else lib.CUTENSOR_WORKSPACE_DEFAULT
        arguments = (self._handle, operation, preference, wish, size)
        self._cutensor.call("cutensorEstimateWorkspaceSize", *arguments)
        return int(size[0])

    def _prefer(self, undo: Rollback, contraction: Contraction) -> Any:
        lib = self._cutensor.lib
        options = getattr(lib, f"CUTENSOR_ALGO_{contraction.algorithm}"), lib.CUTENSOR_JIT_MODE_NONE
        preference = self._create(undo.always, "PlanPreference", "PlanPreference", *options)
        if contraction.rank:
            rank = self._cutensor.ffi.new("int32_t *", contraction.rank)
            setting = (preference, lib.CUTENSOR_PLAN_PREFERENCE_KERNEL_RANK, rank, 4)
            self._cutensor.call("cutensorPlanPreferenceSetAttribute", self._handle, *setting)
        return preference

    def _describe(self, undo: Rollback, contraction: Contraction) -> Any:
        lib = self._cutensor.lib
        data_type = getattr(lib, headers.DATA_TYPES[contraction.dtype])
        operands = []
        for tensor in (contraction.lhs, contraction.rhs, contraction.out):
            layout = (
                len(tensor.modes),
                tensor.extents,
                tensor.strides,
                data_type,
                tensor.alignment,
            )
            descriptor = self._create(undo.always, "TensorDescriptor", "TensorDescriptor", *layout)
            operator = lib.CUTENSOR_OP_CONJ if tensor.conjugate else lib.CUTENSOR_OP_IDENTITY
            operands += [descriptor, tensor.modes, operator]
        result = operands[-3:-1]  # D is C.
        compute = getattr(lib, f"CUTENSOR_COMPUTE_DESC_{contraction.compute}")
        return self._create(
            undo.always, "Contraction", "OperationDescriptor", *operands, *result, compute
        )

    def execute(
        self, alpha: int, lhs: int, rhs: int, beta: int, out: int, workspace: int, stream: int
    ) -> None:
        """Queues the contraction. ``alpha`` and ``beta`` are host addresses, read at once."""
        size = self.workspace_bytes
        if status := self._contract(
            self._handle, self._plan, alpha, lhs, rhs, beta, out, out,
            workspace if size else 0, size, stream,
        ):  # fmt: skip
            raise self._cutensor.error("cutensorContract", status)

    def destroy(self) -> None:
        self._cutensor.call("cutensorDestroyPlan", self._plan)
