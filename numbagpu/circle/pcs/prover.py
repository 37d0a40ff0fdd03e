"""The prover whose columns stay on the device."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from numbagpu.arrays.creation import empty
from numbagpu.arrays.transfer.download import to_host
from numbagpu.arrays.transfer.upload import to_device
from numbagpu.circle.fft.transforms import evaluate, lde
from numbagpu.circle.operands import WORD
from numbagpu.circle.pcs import fri, grinding, quotients
from numbagpu.circle.pcs.quotients import Stack
from numbagpu.circle.pcs.trees import Tree, stream_for
from numbagpu.circle.sampling import eval_at_point
from numbagpu.core.pcs import arguments, qm31
from numbagpu.core.pcs.fri import Layer
from numbagpu.core.pcs.merkle import Indices, Words
from numbagpu.core.pcs.prover import BaseProver
from numbagpu.core.pcs.quotients import Fraction
from numbagpu.core.pcs.shapes import Sampling, TreeShape
from numbagpu.ops.copies import copy
from numbagpu.runtime.dispatch.foreign import adopt_input
from numbagpu.runtime.streams.stream import Stream

__all__ = ["Prover"]


class Prover(BaseProver):
    """Commits to columns on the GPU, and proves their values at points.

    It keeps each tree, its extended columns and their coefficients until it is dropped.

    Parameters
    ----------
    config : Config
        The parameters, which the verifier must share.
    channel : Channel
        Mix the config and your public inputs into it first. You may mix and draw between calls.

    Attributes
    ----------
    extensions : list
        For each tree, its extended columns as uint32 ``Array`` objects, in the shapes and the list
        in which they were given. Constraint kernels read them, and must not change them.

    Examples
    --------
    >>> pcs = ng.circle.pcs
    >>> config, channel = pcs.Config(pow_bits=8), pcs.Channel()
    >>> channel.mix_config(config)
    >>> prover = pcs.Prover(config, channel)
    >>> root = prover.commit(ng.to_device(np.arange(32, dtype="uint32").reshape(2, 16)))
    >>> z = channel.draw_point()
    >>> len(prover.prove([[[z], [z]]]).sampled_values[0])
    2
    """

    _adopt = staticmethod(adopt_input)

    def _extend(
        self, arrays: list[Any], are_coefficients: bool, shape: TreeShape, stream: Any
    ) -> tuple[list[Stack], list[Any], Tree]:
        chosen, blowup = self._stream(stream, *arrays), self.config.log_blowup
        lengths, extensions = np.array([1 << n - blowup for n in shape.log_sizes]), []
        first, stacks = sum(len(tree._shape.log_sizes) for tree in self._trees), {}
        for length in set(lengths.tolist()):
            columns = first + np.flatnonzero(lengths == length)
            stacks[length] = Stack(empty((len(columns), length), WORD, stream=chosen), columns)
        used = collections.Counter[int]()
        for array in arrays:
            *batch, length = array.shape
            extensions.append(target := empty((*batch, length << blowup), WORD, stream=chosen))
            if count := arguments.column_count(array):
                rows = slice(used[length], used[length] + count) if batch else used[length]
                kept, used[length] = stacks[length].coefficients[rows], used[length] + count
                if are_coefficients:
                    copy(array.view(WORD), out=kept, stream=chosen)
                    evaluate(kept, blowup, out=target, stream=chosen)
                else:
                    lde(array, blowup, out=target, coefficients_out=kept, stream=chosen)
        return [*stacks.values()], extensions, Tree(extensions, shape, True, chosen)

    def _stream(self, stream: Any, *arrays: Any) -> Stream:
        """New columns must be on the device of those that are committed."""
        kept = [stack.coefficients for stack in self._stacks()]
        return stream_for([*arrays, *kept[::-1]], stream)

    def _stacks(self) -> list[Stack]:
        return [stack for tree in self._coefficients for stack in tree]

    def _sample(self, sampling: Sampling, stream: Any) -> Words:
        """Evaluate each stack's points over the span of the rows that want them."""
        chosen, log_n = self._stream(stream), sampling.height - self.config.log_blowup
        columns, queued = sampling.columns, []
        for stack in self._stacks():
            own, rows = stack.find(columns)
            for (first, last), alike in _spans(sampling.wanted[own], rows).items():
                points = (qm31.doubled(sampling.points[k], log_n - stack.log_size) for k in alike)
                x, y = zip(*points, strict=True)
                values = eval_at_point(stack.coefficients[first : last + 1], x, y, stream=chosen)
                queued.append((values, [(own[at], rows[at] - first) for at in alike.values()]))
        samples = np.empty((len(columns), 4), WORD)
        for values, places in queued:
            found = to_host(values, stream=chosen)
            for k, (own, rows) in enumerate(places):
                samples[own] = found[rows, k]
        return samples

    def _commit_layers(
        self, fractions: list[Fraction], layers: tuple[Layer, ...], stream: Any
    ) -> fri.Layers:
        chosen, config, height = self._stream(stream), self.config, layers[0].log_size
        # An upload waits for its stream, so this one goes before the quotient's kernels.
        channel = to_device(np.frombuffer(self.channel.digest, WORD), stream=chosen)
        first = quotients.quotient(fractions, self._stacks(), height, config.log_blowup, chosen)
        return fri.Layers(first, layers, channel, 1 << config.log_last_layer, chosen)

    def _grind(self, seed: bytes, stream: Any) -> int:
        return grinding.grind(seed, self.config.pow_bits, self._stream(stream))


def _spans(points: Indices, rows: Indices) -> dict[tuple[int, int], dict[int, Indices]]:
    """Group points by the first and the last row that has them, so that they share a pass.

    The arguments have an item for each sample. Each point is given with its samples.
    """
    spans = collections.defaultdict[tuple[int, int], dict[int, Indices]](dict)
    for point in set(points.tolist()):
        samples = np.flatnonzero(points == point)
        spans[int(rows[samples[0]]), int(rows[samples[-1]])][point] = samples
    return spans
