"""Runs a fused function's calls lazily, and records on a tape what had to be queued.

Elementwise work, views and reductions only build expressions. Those are computed when another call
needs them, when memory that they read is about to be written, or when they are returned.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numbagpu.arrays.captured_state import State
from numbagpu.arrays.viewing import dtype_of, view_of
from numbagpu.core.layout import as_dtype
from numbagpu.core.promotion import check_out_dtype
from numbagpu.ops.copies import cast_warning, plan_copy, plan_scale
from numbagpu.ops.functions import plan_function
from numbagpu.ops.fusion import tapes
from numbagpu.ops.fusion.tapes import Action, Tape
from numbagpu.ops.fusion.tracers import OUTSIDE, Expression, Tracer, formula_of
from numbagpu.ops.statistics import plan_reduction
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt, adopt_input
from numbagpu.runtime.dispatch.frameworks import Framework, framework_of
from numbagpu.runtime.dispatch.tracing import TracedNumber, plain, tracing
from numbagpu.runtime.memory.operands import Operand

_MOST_STEPS = 96  # In a formula, whose numbers must all fit among a kernel's parameters.
_OUTSIDE = frozenset([OUTSIDE])


class Trace:
    """``is_replayable`` ends when the function does something that the tape cannot hold."""

    def __init__(
        self,
        arrays: Sequence[Any],
        numbers: Sequence[Any],
        state: State,
        framework: Framework | None,
    ) -> None:
        self.tape, self.framework = Tape(len(arrays), numbers), framework
        self.reads_shapes, self.is_replayable, self._arguments = False, True, len(arrays)
        self._is_interrupted = self._is_over = False
        self._captured = {x._allocation for x in state.arrays.values() if isinstance(x, Operand)}
        self._tracers: weakref.WeakValueDictionary[int, Tracer] = weakref.WeakValueDictionary()
        self._stored: weakref.WeakSet[Expression] = weakref.WeakSet()
        self._serials = itertools.count()
        # Put off, since the function's variables would otherwise make a second copy of the value.
        self._last_write: tuple[Expression, Expression] | None = None

    def argument(self, array: Any, place: int) -> Tracer:
        return self._tracer(Expression.of(array, place, _OUTSIDE))

    # Numbers

    def _place_of(self, number: Any) -> int:
        if type(number) is TracedNumber and number.trace is self:
            return number.place
        self.tape.numbers.append(plain(number))
        return len(self.tape.numbers) - 1

    def derive(self, function: Callable[..., Any], *operands: Any) -> Any:
        if self._is_over:
            return function(*map(plain, operands))
        try:
            value = function(*(x.value if type(x) is TracedNumber else x for x in operands))
        except Exception:
            self.is_replayable = False  # The function may catch it.
            raise
        places = tuple(map(self._place_of, operands))
        self.tape.derivations.append((place := self._place_of(value), function, places))
        return TracedNumber(self, place, value)

    def fix(self, number: TracedNumber) -> Any:
        if not self._is_over:
            self.tape.derivations.append((number.place, None, ()))
        return number.value

    # Calls

    def run(
        self,
        planner: Any,
        parameters: Any,
        inputs: Sequence[Any],
        out: Any,
        stream: Any,
        scalars: Any = None,
        keep: Any = None,
        framework: Any = None,
    ) -> Any:
        is_traced = any(isinstance(x, Tracer) for x in (*inputs, out))
        if stream is not None or framework is not None or (self._is_interrupted and not is_traced):
            self.interrupt()
            inputs, out = [_real(x) for x in inputs], _real(out)
            given = list(map(plain, scalars)) if planner is plan_function and scalars else scalars
            with _untraced():
                return run(planner, parameters, inputs, out, stream, given, keep, framework)
        self._settle()
        value = self._expression(planner, parameters, inputs, out, scalars)
        if value is None:
            return self._run_as_it_is(planner, parameters, inputs, out, scalars, keep)
        if out is None:
            result = self._tracer(value)
        else:
            self._write(value, result := out, planner is plan_copy, planner is plan_reduction)
        # Another library may use its captured array at any moment, unseen.
        if not all(isinstance(x, Tracer | Operand | None) for x in (*inputs, out)):
            self._settle()
            self._compute([result] if isinstance(result, Tracer) else [])
        return result

    def _expression(
        self, planner: Any, parameters: Any, inputs: Sequence[Any], out: Any, scalars: Any
    ) -> Expression | None:
        if planner not in (plan_function, plan_reduction, plan_copy, plan_scale):
            return None
        tracers = [self._own(x) for x in inputs]
        while len(frozenset().union(*(x._expression.beneath for x in tracers))) >= _MOST_STEPS:
            self._compute([max(tracers, key=lambda x: len(x._expression.beneath))])
        arguments = [x._expression for x in tracers]
        source = arguments[0].form.dtype
        if planner is plan_function:
            places = tuple(map(self._place_of, scalars or ()))
            return Expression("function", parameters, arguments, places)
        if planner is plan_scale:
            if source.name == "bfloat16":  # It promotes that in its own way.
                return None
            signature = "multiply", (None, parameters)
            return Expression("function", signature, arguments, (self._place_of(scalars),))
        name = parameters.dtype if planner is plan_reduction else parameters[0]
        dtype = as_dtype(name) if name else source
        if planner is plan_copy and out is not None:
            dtype = dtype_of(out)
        if cast_warning(source, dtype):
            return None
        if planner is plan_reduction:
            reduction = parameters.into(source, None if out is None else dtype_of(out))
            return Expression("reduction", reduction, arguments)
        return Expression("cast", (dtype, parameters[1]), arguments)

    def _write(self, value: Expression, out: Any, is_copy: bool, is_exact: bool) -> None:
        target = self._own(out)
        form = target._expression.form
        if not is_copy:
            check_out_dtype(value.form.dtype, form.dtype)
        if is_exact and value.form.shape != form.shape:
            raise ValueError(f"out has shape {form.shape}, but the result has {value.form.shape}")
        self.reads_shapes |= is_exact
        value.form.broadcast_to(form.shape)
        if self._is_private(target):
            target._expression = Expression("write", None, [target._expression, value])
        else:
            self._last_write = value, self._in_memory(target)

    def _is_private(self, tracer: Tracer) -> bool:
        """Whether it has no memory yet, and shares its items with no other array."""
        is_viewed = any(x._base and x._base[0] is tracer for x in self._tracers.values())
        return tracer._expression.kind != "input" and tracer._base is None and not is_viewed

    def _settle(self) -> None:
        if self._last_write is not None:
            (value, target), self._last_write = self._last_write, None
            self._compute_readers(target.roots)
            formula, inputs, places = formula_of([value])
            self._perform(tapes.evaluation(formula, places, self.framework), [*inputs, target])
            self._forget_stored(target.roots)

    def _run_as_it_is(
        self, planner: Any, parameters: Any, inputs: Any, out: Any, scalars: Any, keep: Any
    ) -> Any:
        tracers, framework = [self._own(x) for x in inputs], self.framework
        self._compute([x for x in tracers if x._base is None])
        leaves = [self._value_of(x) for x in tracers]
        leaves += [] if out is None else [self._in_memory(self._own(out))]
        # It may also use an input as scratch, if the caller has said so.
        self._compute_readers(roots := frozenset().union(*(x.roots for x in leaves)))
        self._forget_stored(roots)
        self.is_replayable &= keep is None

        def action(arrays: list[Any], _: list[Any]) -> Sequence[Any]:
            given, target = (arrays[:-1], arrays[-1]) if has_out else (arrays, None)
            result = tapes.run_for(framework, planner, parameters, given, target, scalars, keep)
            return () if has_out else (result,)

        has_out = out is not None
        made = self._perform(action, leaves)
        return out if has_out else self._tracer(made[0])

    def view(
        self, x: Tracer, rule: Callable[..., Any], arguments: Any, kind: str, detail: Any
    ) -> Any:
        """``kind`` and ``detail`` make its expression, if ``x`` has no memory yet."""
        if self._is_over:
            return view_of(x._escape(), rule, *arguments)
        if len(x._expression.beneath) >= _MOST_STEPS:
            self._compute([x])
        if x._expression.kind == "input":
            return self._tracer(self._viewed(x._expression, rule, arguments))
        self._settle()
        tracer = self._tracer(Expression(kind, detail, [x._expression]))
        tracer._base = x, rule, arguments
        return tracer

    def _viewed(self, leaf: Expression, rule: Callable[..., Any], arguments: Any) -> Expression:
        self._settle()  # The view may be a copy.

        def action(arrays: list[Any], _: list[Any]) -> Sequence[Any]:
            """As an ``Array``, since a tensor cannot be reversed in place."""
            return (view_of(adopt_input(arrays[0]), rule, *arguments),)

        return self._perform(action, [leaf], leaf.roots)[0]

    # Computing

    def _tracer(self, expression: Expression) -> Tracer:
        tracer = self._tracers[next(self._serials)] = Tracer(self, expression)
        return tracer

    def _own(self, x: Any) -> Tracer:
        if isinstance(x, Tracer) and x._trace is self:
            return x
        if framework_of(x := _real(x)) is None:
            x = adopt(x)
        self.is_replayable &= isinstance(x, Operand) and x._allocation in self._captured
        self.tape.arrays.append(x if self.is_replayable else None)
        return self._tracer(Expression.of(x, len(self.tape.arrays) - 1, _OUTSIDE))

    def _perform(
        self, action: Action, inputs: Sequence[Expression], roots: frozenset[int] | None = None
    ) -> list[Expression]:
        with _untraced():
            made = action([x.array for x in inputs], self.tape.numbers)
        places = self.tape.record(action, tuple(x.detail for x in inputs), len(made))
        pairs = zip(made, places, strict=True)
        return [Expression.of(x, place, roots or frozenset([place])) for x, place in pairs]

    def _evaluated(self, values: Sequence[Expression]) -> list[Expression]:
        """New arrays, from as few formulas as there is room for."""
        batches: list[list[Expression]] = []
        for x in values:
            if batches and len(x.beneath.union(*(y.beneath for y in batches[-1]))) <= _MOST_STEPS:
                batches[-1].append(x)
            else:
                batches.append([x])
        made = []
        for formula, inputs, places in map(formula_of, batches):
            made += self._perform(tapes.evaluation(formula, places, self.framework), inputs)
        return made

    def _compute(self, tracers: Sequence[Tracer]) -> None:
        """Gives each its memory. A view shares that of its base."""
        bases: dict[int, Tracer] = {}
        for x in tracers:
            while x._base is not None:
                x = x._base[0]
            if x._expression.kind != "input":
                bases[id(x)] = x
        leaves = self._evaluated([x._expression for x in bases.values()])
        for x, leaf in zip(bases.values(), leaves, strict=True):
            self._stored.add(x._expression)
            x._expression.stored, x._expression = leaf, leaf
        for x in list(self._tracers.values()):  # A base comes before its views.
            if x._base is not None and x._base[0]._expression.kind == "input":
                (base, rule, arguments), x._base = x._base, None
                x._expression = self._viewed(base._expression, rule, arguments)

    def _in_memory(self, tracer: Tracer) -> Expression:
        self._compute([tracer])
        return tracer._expression

    def _value_of(self, tracer: Tracer) -> Expression:
        """Its items, in memory that it need not share. Of a view, no more is computed."""
        value = tracer._expression
        return value if value.kind == "input" else self._evaluated([value])[0]

    def _compute_readers(self, roots: frozenset[int]) -> None:
        self._compute([x for x in self._tracers.values() if x._expression.roots & roots])

    def _forget_stored(self, roots: frozenset[int]) -> None:
        for x in list(self._stored):
            if x.stored is not None and x.stored.roots & roots:
                x.stored = None

    def interrupt(self) -> None:
        self.is_replayable, self._is_interrupted = False, True
        self._settle()
        self._compute(list(self._tracers.values()))

    def release(self, tracer: Tracer) -> Any:
        """Its real array. The trace then knows it no more."""
        self.interrupt()
        for serial in [serial for serial, x in self._tracers.items() if x is tracer]:
            del self._tracers[serial]
        return tracer._expression.array

    # The end

    def results(self, returned: Sequence[Any]) -> list[Expression]:
        """Computes these arrays together, as those of the first argument's library."""
        self._settle()
        values = [self._own(x)._expression for x in returned]
        for k, x in enumerate(values):
            is_argument = x.kind == "input" and x.detail < self._arguments
            if (
                x.kind == "input"
                and not is_argument
                and framework_of(x.array) is not self.framework
            ):
                values[k] = Expression("cast", (x.form.dtype, "K"), [x])
        lazy = [x for x in dict.fromkeys(values) if x.kind != "input"]
        made = dict(zip(lazy, self._evaluated(lazy), strict=True))
        return [made.get(x, x) for x in values]

    def finish(self) -> None:
        """Any tracer that is still alive has been kept somewhere, and must become an array."""
        self._settle()
        for tracer in list(self._tracers.values()):
            tracer._escape()
        self._is_over = True

    def abandon(self) -> None:
        """After an exception. What the function wrote or stored before it stays so."""
        with contextlib.suppress(Exception):  # The same error, most likely.
            self.finish()
        self._is_over = True


def _real(x: Any) -> Any:
    return x._escape() if isinstance(x, Tracer) else x


@contextlib.contextmanager
def _untraced() -> Iterator[None]:
    token = tracing.set(None)
    try:
        yield
    finally:
        tracing.reset(token)
