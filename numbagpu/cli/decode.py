"""``numbagpu decode``: turns JPEG 2000 files into PNG, TIFF or NumPy files, a batch at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numbagpu
from numbagpu import htj2k
from numbagpu.cli import formats
from numbagpu.cli.devices import choose_device
from numbagpu.cli.errors import CommandError, describe
from numbagpu.cli.files import Folder, open_folder
from numbagpu.cli.progress import Progress
from numbagpu.jit.cache import notices

# A batch's streams and pixels are all in memory at once.
BATCH_BYTES = 256 << 20
BATCH_FILES = 256

Batch = list[tuple[Path, Path | bytes]]  # Each file as it was named, and for the decoder.


def run(
    sources: Sequence[Path],
    output: Path,
    *,
    file_format: str | None,
    device: str,
    reduce: int,
    force: bool,
) -> None:
    device, title = choose_device(device)
    with open_folder(output, sources, force) as folder:
        print(f"Decoding on {title}.", flush=True)
        progress = Progress(len(sources))
        with progress.bar, notices.redirected(progress.say):
            for batch in _batches(sources, reduce, progress):
                _save(_decode(batch, device, reduce, progress), folder, file_format, progress)
    total = f"{len(sources)} file{'s' * (len(sources) > 1)}"
    print(f"Wrote {len(sources) - progress.failures} of {total} to {output}")
    if progress.failures:
        raise CommandError(f"{progress.failures} of {total} failed")


def _batches(sources: Sequence[Path], reduce: int, progress: Progress) -> Iterator[Batch]:
    batch: Batch = []
    held = 0
    for source in sources:
        nbytes = None
        with progress.surviving(source):
            # The decoder reads only what it needs of a file, but a pipe can be read only once.
            stream = source.absolute() if source.is_file() else source.read_bytes()
            header = htj2k.info(stream)
            coded = len(stream) if isinstance(stream, bytes) else stream.stat().st_size
            nbytes = (coded + math.prod(header.shape) * header.dtype.itemsize) >> 2 * reduce
        if nbytes is None:
            continue
        if batch and (held + nbytes > BATCH_BYTES or len(batch) == BATCH_FILES):
            yield batch
            batch, held = [], 0
        batch.append((source, stream))
        held += nbytes
    if batch:
        yield batch


def _decode(batch: Batch, device: str, reduce: int, progress: Progress) -> list[tuple[Path, Any]]:
    """The files that decode, with their pixels on the host."""
    streams = [stream for _, stream in batch]
    try:
        results = htj2k.decode_batch(streams, errors="return", device=device, reduce=reduce)
    except MemoryError as error:
        results = [error] * len(batch)
    images = []
    for number, ((source, stream), result) in enumerate(zip(batch, results, strict=True)):
        with progress.surviving(source):
            if isinstance(result, ValueError):  # Its place in our batch means nothing to the user.
                name = "" if isinstance(stream, bytes) else f" ({stream})"
                raise type(result)(str(result).removeprefix(f"image {number}{name}: "))
            if isinstance(result, Exception):
                raise result
            images.append((source, result if device == "cpu" else numbagpu.to_host(result)))
    return images


def _save(
    images: list[tuple[Path, Any]], folder: Folder, file_format: str | None, progress: Progress
) -> None:
    """Compressing a PNG takes far longer than decoding it, so threads share that."""

    def stage(number: int, pixels: Any, name: str, target: Path) -> Path:
        staged = folder.staging / f"{number}.{name}"
        try:
            formats.write(staged, pixels, name)
        except OSError as error:
            raise CommandError(f"cannot write {target}: {describe(error)}") from error
        return staged

    writers = ThreadPoolExecutor()
    try:
        jobs = []
        for number, (source, pixels) in enumerate(images):
            with progress.surviving(source):
                name = formats.choose(pixels, file_format)
                job = writers.submit(stage, number, pixels, name, folder.target(source, name))
                jobs.append((source, job))
        for source, job in jobs:
            with progress.surviving(source):
                folder.publish(job.result(), source)
                progress.bar.update()
    finally:
        writers.shutdown(cancel_futures=True)
