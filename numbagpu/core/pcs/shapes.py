"""What both sides know before a proof: the trees' shapes, and where each column is sampled."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbagpu.core.circle_rules import MAX_LOG_SIZE
from numbagpu.core.pcs import arguments
from numbagpu.core.pcs.config import Config
from numbagpu.core.pcs.qm31 import Point


class TreeShape(NamedTuple):
    """``log_sizes`` are those of the extended columns, in the order given."""

    log_sizes: list[int]
    height: int


class Sampling(NamedTuple):
    """``wanted`` has each sample's index into ``points``, in the order of trees and columns.

    ``counts`` of samples and ``log_sizes`` are the columns', and ``height`` is the last tree's.
    """

    points: list[Point]
    wanted: NDArray[np.int64]
    counts: list[int]
    log_sizes: list[int]
    height: int

    @property
    def columns(self) -> NDArray[np.int64]:
        """Each sample's column."""
        return np.repeat(np.arange(len(self.counts)), self.counts)


def tree_shape(log_sizes: list[int], height: Any, name: str = "height") -> TreeShape:
    """Without ``height``, the least that holds the columns."""
    least = max(log_sizes, default=0)
    height = least if height is None else arguments.in_range(name, height, 0, MAX_LOG_SIZE)
    if height < least:
        raise ValueError(f"{name} is {height}, but a column needs {least}; raise it, or pass None")
    if height and not log_sizes:
        raise ValueError(f"{name} is {height}, but the tree has no columns; leave out one of them")
    return TreeShape(log_sizes, height)


def next_tree(config: Config, earlier: Sequence[TreeShape], log_sizes: list[int]) -> TreeShape:
    """For columns that are yet to be extended."""
    extended = [n + config.log_blowup for n in log_sizes]
    if (longest := max(extended, default=0)) > MAX_LOG_SIZE:
        raise ValueError(
            f"a column would be extended to 2^{longest} words, but the largest domain has "
            f"2^{MAX_LOG_SIZE} points; split it, or lower log_blowup"
        )
    tree = tree_shape(extended, config.lifting_log_size, "lifting_log_size")
    if config.lifting_log_size is not None:  # The last tree will be no higher.
        _check_height_for_fri(config, tree.height)
    for other in earlier[1:]:
        if 0 != other.height != tree.height != 0:
            raise ValueError(
                f"this tree has height {tree.height} and an earlier one {other.height}, but only "
                "the first may differ; set lifting_log_size to the greater"
            )
    return tree


def _check_height_for_fri(config: Config, height: int) -> None:
    if (log_n := height - config.log_blowup) < config.fold_step + config.log_last_layer:
        raise ValueError(
            f"the last tree is for columns of 2^{log_n} words, which is too few for FRI; "
            f"lower fold_step and log_last_layer to a sum of {log_n}"
        )


def sampling_of(config: Config, trees: Sequence[TreeShape], points: Any) -> Sampling:
    height = trees[-1].height if trees else 0
    if not height:
        raise ValueError("the last tree must have a column; commit to one first")
    _check_height_for_fri(config, height)
    numbers: dict[Point, int] = {}
    wanted, counts = list[int](), list[int]()
    lists = arguments.items("points", points, "lists, one for each tree", len(trees))
    for t, (tree, given) in enumerate(zip(trees, lists, strict=True)):
        name, count = f"points[{t}]", len(tree.log_sizes)
        columns = _lists(name, arguments.items(name, given, "lists, one for each column", count))
        if tree.height > height:
            _check_longer_columns(name, tree, columns, height)
        wanted += _numbered(name, columns, numbers)
        counts += map(len, columns)
    log_sizes = [*itertools.chain.from_iterable(tree.log_sizes for tree in trees)]
    return Sampling([*numbers], np.array(wanted, np.int64), counts, log_sizes, height)


def _lists(name: str, columns: list[Any]) -> list[Any]:
    return [
        column if type(column) is list else arguments.items(f"{name}[{c}]", column, "points")
        for c, column in enumerate(columns)
    ]


def _check_longer_columns(name: str, tree: TreeShape, columns: list[Any], height: int) -> None:
    for c, (log_size, column) in enumerate(zip(tree.log_sizes, columns, strict=True)):
        if column and log_size > height:
            raise ValueError(
                f"{name}[{c}] is for a column that is longer than those of the last tree; "
                "give it no points, or set lifting_log_size"
            )


def _numbered(name: str, columns: list[Any], numbers: dict[Point, int]) -> list[int]:
    """Most columns share their points, so each object is checked once."""
    met, wanted = dict[int, int](), []
    for c, column in enumerate(columns):
        for k, point in enumerate(column):
            if (number := met.get(id(point))) is None:
                checked = _sample_point(f"{name}[{c}][{k}]", point)
                number = met[id(point)] = numbers.setdefault(checked, len(numbers))
            wanted.append(number)
    return wanted


def _sample_point(name: str, value: Any) -> Point:
    x, y = arguments.point(name, value)
    if not any(y[2:]):
        raise ValueError(f"the y of {name} lies in CM31, so it has no quotient; use draw_point")
    return x, y


def lifted(positions: Any, log_from: Any, log_to: Any) -> Any:
    """Where a column of log size ``log_to`` has the positions of a longer one. Pairs repeat."""
    return positions >> log_from - log_to & -2 | positions & 1


def positions_in(tree: TreeShape, queries: Any, height: int) -> Any:
    """Where a tree is opened. The first one may be lower or higher than the others."""
    if tree.height <= height:
        return lifted(queries, height, tree.height) if tree.height else queries
    return (queries & -2) << tree.height - height | queries & 1
