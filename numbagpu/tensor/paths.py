"""The order in which operands are contracted, and the slices that keep intermediates small.

A path is opt_einsum's: each step names places in a list of operands, and appends its result.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from numbagpu.core.layout import Ints, as_ints
from numbagpu.tensor.subscripts import Expression

Path = tuple[Ints, ...]
Labels = frozenset[int]

_MOST_SLICES = 1024
_MOST_PATHS = 256


class Step(NamedTuple):
    """The labels of one step's operands together, and of its result."""

    involved: Labels
    kept: Labels


def hashable(optimize: Any, memory_limit: Any) -> tuple[Any, Any]:
    """NumPy's and opt_einsum's spellings of these two options, as parts of a key."""
    if isinstance(optimize, list | tuple):
        if optimize and isinstance(optimize[0], str) and optimize[0] == "einsum_path":
            optimize = optimize[1:]
        if len(optimize) == 2 and isinstance(optimize[0], str):
            optimize, memory_limit = optimize[0], int(optimize[1])
        else:
            optimize = tuple(map(as_ints, optimize))
    elif not (optimize is None or isinstance(optimize, bool | str) or callable(optimize)):
        raise TypeError(
            f"optimize must be a bool, a name, a path or an optimizer, not {optimize!r}"
        )
    if isinstance(memory_limit, float):
        memory_limit = None if memory_limit == math.inf else int(memory_limit)
    if memory_limit is not None and memory_limit != "max_input":
        try:
            memory_limit = operator.index(memory_limit)
        except TypeError:
            raise TypeError(
                f"memory_limit must be a number of items or 'max_input', not {memory_limit!r}"
            ) from None
    return optimize, memory_limit


def item_limit(expression: Expression, memory_limit: Any) -> int | None:
    if memory_limit == "max_input":
        return max(size(labels, expression.extents) for labels in expression.inputs)
    if memory_limit is None or memory_limit == -1:
        return None
    if memory_limit < 0:
        raise ValueError(f"memory_limit counts items, so it cannot be {memory_limit}")
    return max(int(memory_limit), 1)


def size(labels: Labels | Ints, extents: dict[int, int]) -> int:
    return math.prod(extents[label] for label in set(labels))


def find(expression: Expression, optimize: Any, limit: int | None) -> Path:
    """Steps of two operands. A lone operand has the one step ``(0,)``."""
    count = len(expression.inputs)
    if isinstance(optimize, tuple):
        return _in_pairs(optimize, count)
    if isinstance(optimize, str):
        optimize = _optimizer(optimize)
    if count <= 2 or not optimize or 0 in expression.extents.values():
        return _in_pairs((tuple(range(count)),), count)
    search = _optimizer("auto") if optimize is True else optimize
    path = _search(search, expression, limit)
    if limit is not None and not (path and all(len(step) <= 2 for step in path)):
        path = _search(search, expression, None)  # No order keeps to the limit; slices will.
    return _in_pairs(path, count)


def _optimizer(name: str) -> Any:
    from opt_einsum.paths import get_path_fn

    try:
        return get_path_fn(name)
    except KeyError as error:
        raise KeyError(f"optimize: {error.args[0]}") from None


def _search(search: Any, expression: Expression, limit: int | None) -> Path:
    from opt_einsum import get_symbol
    from opt_einsum.path_random import random_greedy, random_greedy_128

    # These are seeded, but follow the order of sets, which for letters differs between processes.
    symbol = int if search in (random_greedy, random_greedy_128) else get_symbol
    symbols = {label: symbol(k) for k, label in enumerate(expression.extents)}
    *inputs, output = (
        frozenset(map(symbols.get, labels)) for labels in (*expression.inputs, expression.output)
    )
    extents = {symbols[label]: extent for label, extent in expression.extents.items()}
    try:
        return tuple(map(as_ints, search(inputs, output, extents, limit)))
    except RuntimeError:  # How dynamic programming reports that nothing fits.
        if limit is None:
            raise
        return ()


@functools.lru_cache(maxsize=_MOST_PATHS)
def _in_pairs(path: Path, count: int) -> Path:
    """Checks a path, and takes its steps of three operands or more from left to right."""
    given, actual = list(range(count)), list(range(count))  # Operands by name, in either path.
    pairs: list[Ints] = []
    for step in path:
        if not step or len(set(step)) < len(step) or not all(0 <= k < len(given) for k in step):
            raise ValueError(f"the path's step {step} must name some of {len(given)} operands once")
        result, *others = (given[k] for k in step)
        for other in others:
            pairs.append(tuple(sorted((actual.index(result), actual.index(other)))))
            actual = [name for name in actual if name not in (result, other)]
            result = count + len(pairs)
            actual.append(result)
        given = [*(name for k, name in enumerate(given) if k not in step), result]
    if len(given) != 1:
        raise RuntimeError(f"the path leaves {len(given)} operands; add steps until one is left")
    return tuple(pairs) or ((0,),)


@functools.lru_cache(maxsize=_MOST_PATHS)
def steps(inputs: tuple[Ints, ...], output: Ints, path: Path) -> tuple[Step, ...]:
    operands = [frozenset(labels) for labels in inputs]
    uses = collections.Counter(label for labels in (*operands, output) for label in labels)
    found = []
    for places in path:
        taken = [operands.pop(place) for place in sorted(places, reverse=True)]
        uses.subtract(label for labels in taken for label in labels)
        involved = frozenset().union(*taken)
        operands.append(frozenset(label for label in involved if uses[label]))
        uses.update(operands[-1])
        found.append(Step(involved, operands[-1]))
    return tuple(found)


def flops(expression: Expression, path: Path) -> int:
    """As opt_einsum counts: one for each product, and one more if it is added to a sum."""
    return sum(
        size(step.involved, expression.extents) * (1 + (step.kept < step.involved))
        for step in steps(expression.inputs, expression.output, path)
    )


def slices(
    expression: Expression, path: Path, limit: int | None
) -> Iterator[dict[int, tuple[int, int]]]:
    """Ranges of some labels, within each of which no intermediate is over the limit."""
    if limit is None:
        yield {}
        return
    extents, lengths = expression.extents, dict(expression.extents)
    between = [step.kept for step in steps(expression.inputs, expression.output, path)[:-1]]
    while over := [kept for kept in between if size(kept, lengths) > limit]:
        uses = collections.Counter(a for kept in over for a in sorted(kept) if lengths[a] > 1)
        label = max(uses, key=lambda a: (uses[a], a in expression.output, lengths[a]))
        lengths[label] = -(-lengths[label] // 2)
    starts = {a: range(0, extents[a], n) for a, n in lengths.items() if n < extents[a]}
    if (count := math.prod(map(len, starts.values()))) > _MOST_SLICES:
        raise ValueError(
            f"keeping intermediates to {limit:,} items would take {count:,} slices, and "
            f"{_MOST_SLICES:,} is the most; raise memory_limit"
        )
    for at in itertools.product(*starts.values()):
        yield {a: (k, min(k + lengths[a], extents[a])) for a, k in zip(starts, at, strict=True)}
