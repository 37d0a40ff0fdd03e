"""A stack of JPEG 2000 files as a Dask array."""

from __future__ import annotations

import functools
import itertools
import mmap
import os
import re
import uuid
from collections.abc import Iterable
from typing import Any, NamedTuple

import dask.array as da

from numbagpu import htj2k
from numbagpu.core.layout import DType, Ints
from numbagpu.htj2k.options import Options, make_options, ordinal_of, region_table
from numbagpu.htj2k.pipeline.loading import load_one
from numbagpu.htj2k.sources import expanded, is_one_source, is_path, read_source
from numbagpu.htj2k.transform.outputs import DTYPES
from numbagpu.integrations.dask.chunks import stack_chunks
from numbagpu.integrations.dask.transfers import meta_for

__all__ = ["decode_stack"]

_IMAGE_NUMBER = re.compile(r"^((?:while reading )?image )(\d+)")


class _Form(NamedTuple):
    shape: Ints
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype} of shape {self.shape}"


class _Stack(NamedTuple):
    """What all the chunks share. ``form`` is that of each image, and ``first`` names image 0."""

    options: Options
    device: str
    form: _Form
    first: str


def decode_stack(
    sources: Iterable[Any],
    *,
    chunks: Any = "auto",
    regions: Any = None,
    reduce: int = 0,
    dtype: Any = None,
    layout: str = "HWC",
    device: str = "gpu",
) -> Any:
    """The lazy `numbagpu.htj2k.decode_stack`, of which each worker decodes its own chunks.

    Only the first file's headers are read now, and that needs no GPU. Another file that is
    damaged or unlike the first is named in the error when its chunk is computed.

    Parameters
    ----------
    sources : iterable
        Paths, which every worker must see, or bytes-like objects, of HTJ2K or classic JPEG 2000.
        To take many regions of one file, repeat its path.
    chunks : int, tuple, dict or str, default "auto"
        The number of files in a chunk, a tuple of such numbers, or a size such as "256 MiB"; or
        Dask's dict or tuple by axis, if it leaves the images whole.
    regions : sequence, optional
        For each source, ``(y0, x0, y1, x1)`` in the reduced picture, or None for all of it.
    reduce : int, default 0
        Halves the size this many times.
    dtype : dtype_like, optional
        A cast with no rescaling. The default is the smallest that holds the samples.
    layout : {"HWC", "CHW"}, default "HWC"
        Whether the channels are the last axis of a picture or its first.
    device : str, default "gpu"
        "gpu" for each worker's own, "cuda:N", or "cpu", which gives NumPy chunks.

    Returns
    -------
    dask.array.Array
        One picture at each index of its first axis.

    Raises
    ------
    numbagpu.htj2k.DecodeError
        If the first file's header is damaged.
    TypeError
        If a source cannot be sent to a worker, as an open file cannot.
    ValueError
        If there are no sources, or `chunks` would split an image.

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> from imagecodecs import htj2k_encode
    >>> files = [htj2k_encode(np.full((8, 8), k, "uint8")) for k in range(4)]
    >>> ngd.to_host(ngd.decode_stack(files, chunks=2)[:, 0, 0]).compute().tolist()
    [0, 1, 2, 3]
    """
    options = make_options(reduce, dtype, layout, "raise")
    if device != "cpu":
        ordinal_of(device)
    listed = _portable(sources)
    regions = _listed_regions(regions, len(listed))
    form = _form_of(listed[0], 0, regions[0], options)
    stack = _Stack(options, device, form, _label(listed[0], 0))
    shape = (len(listed), *form.shape)
    sizes = stack_chunks(chunks, shape, form.dtype)
    # Not a hash of the paths, by which a cluster would go on serving files that have changed.
    name = f"decode_stack-{uuid.uuid4().hex}"
    bounds = itertools.pairwise(itertools.accumulate(sizes[0], initial=0))
    graph = {
        (name, number, *[0] * len(form.shape)): (
            functools.partial(_decode, stack, start, listed[start:stop], regions[start:stop]),
        )
        for number, (start, stop) in enumerate(bounds)
    }
    return da.Array(graph, name, sizes, meta=meta_for(device, form.dtype, len(shape)))


def _portable(sources: Any) -> list[Any]:
    """The sources, in a form that means the same in a worker with another working directory."""
    if is_one_source(sources):
        raise TypeError("sources must be a list of sources; for a folder, pass its sorted paths")
    listed: list[Any] = []
    for source in sources:
        if isinstance(source, htj2k.Image) and source._path:
            listed.append(source._path)
        elif is_path(source):
            listed.append(os.path.join(os.getcwd(), expanded(source)))
        elif hasattr(source, "read") and not isinstance(source, mmap.mmap):
            raise TypeError(
                f"a worker can be sent a path or a bytes-like object, not {type(source).__name__}"
            )
        else:
            data = bytes(read_source(source))
            listed.append(listed[-1] if listed and listed[-1] == data else data)  # For patches.
    if not listed:
        raise ValueError("need at least one image to stack")
    return listed


def _listed_regions(regions: Any, count: int) -> list[Any]:
    table = region_table(regions, count)
    if table is None:
        return [None] * count
    return [None if row[0] < 0 else tuple(row) for row in table.tolist()]


def _label(source: Any, number: int) -> str:
    return f"image {number} ({source})" if is_path(source) else f"image {number}"


def _form_of(source: Any, number: int, region: Any, options: Options) -> _Form:
    load = load_one(source, region_table([region], 1), options)  # So a file is not read whole.
    if error := load.errors.get(0):
        if isinstance(error, OSError):  # It has the path already.
            raise error
        raise type(error)(f"{_label(source, number)}: {error}")
    outputs = load.outputs
    shape = tuple(outputs.shapes[0, : outputs.ranks[0]].tolist())
    if options.layout == "CHW":
        shape = shape[2:] + shape[:2]
    return _Form(shape, DTYPES[outputs.dtypes[0]])


def _decode(stack: _Stack, start: int, sources: list[Any], regions: list[Any]) -> Any:
    options = stack.options
    try:
        pixels = htj2k.decode_stack(
            sources,
            regions=regions if any(regions) else None,
            reduce=options.reduce,
            dtype=options.dtype,
            layout=options.layout,
            device=stack.device,
        )
    except (OSError, htj2k.DecodeError) as error:
        _renumber(error, start)
        raise
    except ValueError:  # The decoder names no file when they differ from each other.
        _refuse_odd_one(stack, start, sources, regions)
        raise
    _check_form(stack, _Form(pixels.shape[1:], pixels.dtype), _label(sources[0], start))
    return pixels


def _refuse_odd_one(stack: _Stack, start: int, sources: list[Any], regions: list[Any]) -> None:
    for number, (source, region) in enumerate(zip(sources, regions, strict=True), start):
        _check_form(stack, _form_of(source, number, region, stack.options), _label(source, number))


def _check_form(stack: _Stack, form: _Form, label: str) -> None:
    if form != stack.form:
        raise ValueError(
            f"cannot stack {label}, {form}, with {stack.first}, {stack.form}; "
            "leave it out, or make them alike with regions or dtype"
        ) from None


def _renumber(error: Exception, start: int) -> None:
    """The decoder counts from the start of the chunk, and the caller from that of the stack."""

    def renumbered(text: str) -> str:
        return _IMAGE_NUMBER.sub(lambda match: f"{match[1]}{int(match[2]) + start}", text)

    if isinstance(error, OSError):
        error.__notes__ = list(map(renumbered, getattr(error, "__notes__", ())))
    else:
        error.args = (renumbered(str(error)),)
