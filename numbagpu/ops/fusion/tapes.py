"""A tape is what a fused function did, for replaying on other arrays and numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numbagpu.core.layout import Ints
from numbagpu.ops.fusion.formulas import Formula
from numbagpu.ops.fusion.scheduling import plan_formula, plan_room
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt_input
from numbagpu.runtime.dispatch.frameworks import Framework, framework_of

# It takes some arrays and all the numbers, and gives the arrays that it has made.
Action = Callable[[list[Any], list[Any]], Sequence[Any]]


class Tape:
    """Arrays and numbers have places in two lists, which begin with the arguments.

    ``arrays`` has the captured ones in their places, and ``numbers`` the values of the first call.
    """

    def __init__(self, arrays: int, numbers: Sequence[Any]) -> None:
        self.arrays: list[Any] = [None] * arrays
        self.numbers = list(numbers)
        self.shapes: list[Ints] | None = None  # The arguments', if the function has read any shape.
        self.is_unchanged: Callable[[], bool] = lambda: False
        self.watchers: list[Any] = []  # Weak references, which drop the tape.
        self.result: Callable[[list[Any], list[Any]], Any] = lambda *_: None
        # A function of other numbers gives that at the place. Without one, its value is fixed.
        self.derivations: list[tuple[int, Callable[..., Any] | None, Ints]] = []
        self._steps: list[tuple[Action, Ints, Ints, list[int]]] = []

    def record(self, action: Action, inputs: Ints, count: int) -> Ints:
        """Gives the places of the action's results."""
        outputs = tuple(range(len(self.arrays), len(self.arrays) + count))
        self.arrays += [None] * count
        self._steps.append((action, inputs, outputs, []))
        return outputs

    def release_all_but(self, kept: set[int]) -> None:
        """Has each other array dropped after its last use, so that its memory serves again."""
        seen = set(kept)
        for _, inputs, outputs, finished in reversed(self._steps):
            finished += {*inputs, *outputs} - seen
            seen.update(finished)

    def numbers_for(self, arrays: Sequence[Any], given: Sequence[Any]) -> list[Any] | None:
        """All of them, or None if the function might do something else with these arguments."""
        if self.shapes is not None and self.shapes != [tuple(x.shape) for x in arrays]:
            return None
        if not self.is_unchanged():
            return None
        numbers = [*given, *self.numbers[len(given) :]]
        for place, function, operands in self.derivations:
            if function is not None:
                try:
                    numbers[place] = function(*[numbers[k] for k in operands])
                except (ArithmeticError, ValueError):  # The function may catch it.
                    return None
                if type(numbers[place]) is not type(self.numbers[place]):
                    return None
            elif repr(numbers[place]) != repr(self.numbers[place]):  # Which tells 0.0 from -0.0.
                return None
        return numbers

    def replay(self, given: Sequence[Any], numbers: list[Any]) -> Any:
        arrays = [*given, *self.arrays[len(given) :]]
        for action, inputs, outputs, finished in self._steps:
            made = action([arrays[k] for k in inputs], numbers)
            if outputs:
                arrays[outputs[0] : outputs[-1] + 1] = made
            for place in finished:
                arrays[place] = made = None  # type: ignore[assignment]
        return self.result(arrays, numbers)


def run_for(
    framework: Framework | None,
    planner: Any,
    parameters: Any,
    inputs: Sequence[Any],
    out: Any = None,
    scalars: Any = None,
    keep: Any = None,
) -> Any:
    """``run``, whose new array is that library's whatever the inputs are."""
    if out is not None or (framework_of(inputs[0]) if inputs else None) is framework:
        return run(planner, parameters, inputs, out, None, scalars, keep)
    arrays = [adopt_input(x) for x in inputs]
    return run(planner, parameters, arrays, None, None, scalars, keep, framework)


def evaluation(formula: Formula, places: Ints, framework: Framework | None) -> Action:
    """Computes a formula with the numbers at those places. An array after its inputs is out."""
    rooms = [(formula, step) for step in formula.results[1:]]

    def action(arrays: list[Any], numbers: list[Any]) -> Sequence[Any]:
        scalars = [numbers[k] for k in places]
        if len(arrays) > formula.inputs:
            run(plan_formula, formula, arrays[:-1], arrays[-1], None, scalars)
            return ()
        if not rooms:
            return (run_for(framework, plan_formula, formula, arrays, None, scalars),)
        others = [run_for(framework, plan_room, room, arrays) for room in rooms]
        return run_for(framework, plan_formula, formula, arrays + others, None, scalars), *others

    return action
