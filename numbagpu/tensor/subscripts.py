"""NumPy's language of subscripts, resolved against shapes.

A label is a letter's code or a sublist's integer. The axes under an ellipsis count back from -1.
"""

from __future__ import annotations

import collections
import functools
import operator
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbagpu.core.layout import MAX_RANK, Ints

Term = tuple[Any, ...]  # Labels, and at most one Ellipsis.


class Sublists(NamedTuple):
    inputs: tuple[Term, ...]
    output: Term | None


class Expression(NamedTuple):
    """A label for every axis, and each label's extent once unit axes are broadcast."""

    inputs: tuple[Ints, ...]
    output: Ints
    extents: dict[int, int]

    @property
    def shape(self) -> Ints:
        return tuple(map(self.extents.__getitem__, self.output))


def split_interleaved(arguments: Sequence[Any]) -> tuple[Sublists, Sequence[Any]]:
    """Takes ``a, sublist, b, sublist, ..., [output]`` apart."""
    if len(arguments) < 2:
        raise ValueError("give subscripts and operands, or each operand followed by its sublist")
    end = len(arguments) // 2 * 2
    output = _sublist(arguments[-1]) if end < len(arguments) else None
    return Sublists(tuple(map(_sublist, arguments[1:end:2])), output), arguments[:end:2]


def _sublist(labels: Any) -> Term:
    try:
        return tuple([label if label is ... else operator.index(label) for label in labels])
    except TypeError:
        raise TypeError(
            "the subscripts must be a string, or after each operand a list of integers and "
            f"Ellipsis, not {labels!r}"
        ) from None


def resolve(subscripts: str | Sublists, shapes: Sequence[Ints]) -> Expression:
    inputs, output, name = _labelled(subscripts, tuple(map(len, shapes)))
    return Expression(inputs, output, _extents(inputs, shapes, name))


@functools.lru_cache(maxsize=1024)
def _labelled(
    subscripts: str | Sublists, ranks: Ints
) -> tuple[tuple[Ints, ...], Ints, Callable[[int], str]]:
    """The labels of the operands and of the output, and what an error calls a label."""
    is_text = isinstance(subscripts, str)
    terms, output = _parse(subscripts) if isinstance(subscripts, str) else subscripts

    def name(label: int) -> str:
        if label < 0:
            return f"axis {label} of the ellipsis"
        return f"index {chr(label)!r}" if is_text else f"index {label}"

    if len(terms) != len(ranks):
        raise ValueError(f"the subscripts name {len(terms)} operands, but {len(ranks)} were given")
    inputs = tuple(
        _labels(term, rank, f"operand {number}")
        for number, (term, rank) in enumerate(zip(terms, ranks, strict=True))
    )
    return inputs, _output(output, inputs, name), name


def _parse(text: str) -> Sublists:
    left, arrow, right = text.partition("->")
    inputs = tuple(_term(part, f"operand {k}") for k, part in enumerate(left.split(",")))
    return Sublists(inputs, _term(right, "the output") if arrow else None)


def _term(text: str, owner: str) -> Term:
    term: list[Any] = []
    for number, letters in enumerate(text.split("...")):
        term += [...] if number else []
        for letter in letters.replace(" ", ""):
            if letter not in string.ascii_letters:
                raise ValueError(
                    f"invalid subscript {letter!r} for {owner}; use letters and '...', or the "
                    "sublist form for more labels"
                )
            term.append(ord(letter))
    return tuple(term)


def _labels(term: Term, rank: int, owner: str) -> Ints:
    named = [label for label in term if label is not ...]
    if len(term) - len(named) > 1:
        raise ValueError(f"{owner} has more than one ellipsis")
    if min(named, default=0) < 0:
        raise ValueError(f"{owner} has the negative index {min(named)}; count from 0")
    if len(named) > rank or (len(named) < rank and ... not in term):
        remedy = "; add '...' to broadcast the others" if len(named) < rank else ""
        raise ValueError(f"{owner} has {rank} axes, but {len(named)} subscripts{remedy}")
    place = term.index(...) if ... in term else 0
    return (*named[:place], *range(len(named) - rank, 0), *named[place:])


def _extents(
    inputs: Sequence[Ints], shapes: Sequence[Ints], name: Callable[[int], str]
) -> dict[int, int]:
    extents: dict[int, int] = {}
    sources: dict[int, int] = {}
    for number, (labels, shape) in enumerate(zip(inputs, shapes, strict=True)):
        own: dict[int, int] = {}
        for label, extent in zip(labels, shape, strict=True):
            if own.setdefault(label, extent) != extent:
                raise ValueError(
                    f"operand {number} repeats {name(label)} with extents {own[label]} and "
                    f"{extent}; a diagonal needs them equal"
                )
        for label, extent in own.items():
            if extents.get(label, 1) == 1:
                extents[label], sources[label] = extent, number
            elif extent not in (1, extents[label]):
                raise ValueError(
                    f"{name(label)} has extent {extents[label]} in operand {sources[label]} but "
                    f"{extent} in operand {number}; they must be equal, or one of them 1"
                )
    return extents


def _output(term: Term | None, inputs: Sequence[Ints], name: Callable[[int], str]) -> Ints:
    counts = collections.Counter(label for labels in inputs for label in labels)
    broadcast = sum(label < 0 for label in counts)
    if term is None:
        output = tuple(sorted(label for label, n in counts.items() if n == 1 or label < 0))
    else:  # Without an ellipsis of its own, the output sums over the operands'.
        rank = len(term) - term.count(...) + broadcast * (... in term)
        output = _labels(term, rank, "the output")
    for label in output:
        if label not in counts:
            raise ValueError(f"the output has {name(label)}, which no operand has")
        if output.count(label) > 1:
            raise ValueError(f"the output has {name(label)} more than once")
    if len(output) > MAX_RANK:
        raise ValueError(f"the output would have {len(output)} axes; at most {MAX_RANK} can be")
    return output
