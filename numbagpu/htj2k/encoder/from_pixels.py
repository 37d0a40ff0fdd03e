"""Encodes a batch of images, part by part."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from numbagpu.htj2k.encoder.codestream.assembly import Assembly
from numbagpu.htj2k.encoder.codestream.parameters import Picture, Settings, picture_of
from numbagpu.htj2k.encoder.engines import Engine, Form
from numbagpu.htj2k.encoder.kinds import Kind, kind_of
from numbagpu.htj2k.encoder.tables import FIRST_FLAG, SHARE, SOURCE, Work
from numbagpu.htj2k.encoder.tasks import PARTS_AT_ONCE, Stages, overlap
from numbagpu.htj2k.limits import limits
from numbagpu.htj2k.tables import Table


def encode_images(
    engine: Engine, settings: Settings, *, is_stack: bool, is_batch: bool
) -> list[bytes]:
    """The engine's arrays are each an image, or with ``is_stack`` it has one array of them all."""
    addresses, forms = np.array(engine.addresses, np.int64), engine.forms
    if is_stack:
        shape, strides, dtype = forms[0]
        if len(shape) not in (3, 4):
            raise ValueError(
                f"an array of images has 3 or 4 axes, not the shape {shape}; for one, use encode"
            )
        addresses = addresses + strides[0] * np.arange(shape[0])
        forms = [Form(shape[1:], strides[1:], dtype)] if shape[0] else []
    if not forms:
        return []
    with engine.working():
        batch = _Batch(engine, settings, addresses, forms, is_batch)
        overlap(batch.encode_part(first, stop) for first, stop in batch.cut())
    return batch.streams


class _Batch:
    """``forms`` has one for each address, or one for them all."""

    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        addresses: Table,
        forms: list[Form],
        is_batch: bool,
    ) -> None:
        self._engine, self._settings, self._is_batch = engine, settings, is_batch
        numbers: dict[Form, int] = {}
        listed = [numbers.setdefault(form, len(numbers)) for form in forms]
        self._numbers = (
            np.resize(listed, len(addresses)) if len(numbers) > 1 else np.zeros_like(addresses)
        )
        self._pictures: list[Picture] = []
        self._kinds: list[Kind] = []
        sources = []
        for form in numbers:
            try:
                sources.append(self._add_form(form))
            except (TypeError, ValueError) as error:
                raise type(error)(self._name(forms.index(form)) + str(error)) from None
        self._sources = np.array(sources, SOURCE)[self._numbers]
        self._sources["address"] = addresses
        rows = self._sources.view(np.int64).reshape(len(addresses), -1)
        if (np.bitwise_or.reduce(rows[:, :4], axis=1) & self._sources["size"] - 1).any():
            raise ValueError("16-bit samples must lie at even addresses; copy the pixels first")
        self.streams: list[bytes] = []

    def _name(self, index: int) -> str:
        return f"image {index}: " if self._is_batch else ""

    def _add_form(self, form: Form) -> tuple[int, ...]:
        """Returns its SOURCE row."""
        shape, strides, dtype = form
        if len(shape) == 2:
            shape, strides = (*shape, 1), (*strides, 0)
        elif len(shape) != 3:
            raise ValueError(
                f"an image has 2 or 3 axes, not the shape {shape}; for several, use encode_batch"
            )
        elif self._settings.layout == "CHW":
            shape, strides = (*shape[1:], shape[0]), (*strides[1:], strides[0])
        picture = picture_of(shape, dtype, self._settings.bits)
        self._pictures.append(picture)
        self._kinds.append(kind_of(picture, self._settings, self._engine.tile))
        strides = tuple(step * (extent > 1) for step, extent in zip(strides, shape, strict=True))
        return 0, *strides, dtype.itemsize, picture.is_signed << picture.bits - 1, picture.bits

    def cut(self) -> Iterator[tuple[int, int]]:
        """Parts of about equal size. An image that alone exceeds a bound is a part of its own."""
        outputs = np.array([PARTS_AT_ONCE * kind.output_bytes for kind in self._kinds], np.float64)
        arenas = np.array([4 * kind.arena_words for kind in self._kinds], np.float64)
        samples = np.array([math.prod(picture[:3]) for picture in self._pictures], np.float64)
        costs = np.maximum(
            outputs / limits().host_bytes, (outputs + arenas) / self._engine.working_bytes
        )
        ends = np.maximum(costs, samples / self._engine.part_samples)[self._numbers].cumsum()
        first, done = 0, 0.0
        while first < len(ends):
            left = ends[-1] - done
            even = ends.searchsorted(done + left / math.ceil(left) * (1 - 1e-9)) + 1
            stop = max(first + 1, int(min(even, ends.searchsorted(done + 1 + 1e-9, "right"))))
            yield first, stop
            first, done = stop, ends[stop - 1]

    def encode_part(self, first: int, stop: int) -> Stages:
        used, numbers = np.unique(self._numbers[first:stop], return_inverse=True)
        kinds = [self._kinds[number] for number in used.tolist()]
        work = _work_of(kinds, numbers, self._sources[first:stop], self._settings.step is None)
        coding = self._engine.encode(work)
        yield
        coded = coding.lengths()
        if (flags := coded.counters[FIRST_FLAG:]).any():
            raise self._out_of_range(first + int(flags.argmax()))
        assembly = Assembly(
            [kind.frame for kind in kinds], numbers, work.shares[-1]["first"], coded
        )
        yield
        coding.wait()
        self.streams += assembly.finish()

    def _out_of_range(self, index: int) -> ValueError:
        *_, bits, is_signed = self._pictures[self._numbers[index]]
        least = -(is_signed << bits - 1)
        return ValueError(
            f"{self._name(index)}a sample is outside the range of bits={bits}, which is {least} to "
            f"{least + 2**bits - 1}; raise bits, or clip the pixels first"
        )


def _work_of(kinds: list[Kind], numbers: Table, sources: Table, is_reversible: bool) -> Work:
    """Image k is of the kind ``kinds[numbers[k]]``."""
    sizes = np.array([(kind.jobs.size, kind.arena_words, kind.output_bytes) for kind in kinds])
    starts, counts, totals = np.stack([kind.stages for kind in kinds]).T[:, :, numbers]
    arenas, ends = sizes[numbers, 1], totals.cumsum(axis=1)
    shares = np.empty(totals.shape, SHARE)
    shares["first"], shares["count"], shares["arena"] = (
        ends - totals,
        counts,
        arenas.cumsum() - arenas,
    )
    shares["jobs"] = starts + (sizes[:, 0].cumsum() - sizes[:, 0])[numbers]
    jobs = np.concatenate([kind.jobs for kind in kinds]) if len(kinds) > 1 else kinds[0].jobs
    words, nbytes = int(arenas.sum()), int(sizes[numbers, 2].sum())
    return Work(jobs, shares, ends[:, -1].tolist(), sources, is_reversible, words, nbytes, 0)
