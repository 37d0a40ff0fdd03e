"""nvImageCodec's GPU back end, in whichever of a few settings suits the work best."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bench.cases.support import htj2k_streams
from bench.cases.support.htj2k_streams import Pixels, Stream
from bench.harness import wall_time
from numbagpu.bindings import driver

_SETTINGS: tuple[dict[str, Any], ...] = (
    {},
    {"max_num_cpu_threads": 4},
    {"options": ":num_cuda_streams=16"},
)
_SLOW_SECONDS = 3
_LOSSY_TOLERANCE = 3  # How it rounds is its own affair.


def best_calls(batches: Sequence[Sequence[Stream]]) -> wall_time.Calls:
    """A checked call for each batch. It may write into the images of its previous call."""
    start = time.perf_counter()
    candidates = {
        (number, reuse): [_call(_decoder(number), batch, reuse) for batch in batches]
        for number in range(len(_SETTINGS))
        for reuse in (False, True)
    }
    is_slow = time.perf_counter() - start > _SLOW_SECONDS
    # Making a call has run it once, which is warm-up enough for a slow one.
    times = wall_time.once(candidates) if is_slow else wall_time.medians(candidates, 3)
    best = candidates[min(times, key=times.__getitem__)]
    for call, batch in zip(best, batches, strict=True):
        images = call()
        driver.synchronize_context()
        pixels = [_on_host(image) for image in images]
        htj2k_streams.require_pixels("its result", pixels, batch, _LOSSY_TOLERANCE)
    return best


def encodings(images: Sequence[Any], step: float | None) -> list[Callable[[], list[Any]]]:
    """A call in each setting, for (H, W, C) arrays. Its results are buffers on the host."""
    wrapped = _wrap(images)
    colour = images[0].shape[2] == 3
    return [functools.partial(_encoder(k, step, colour), wrapped) for k in range(len(_SETTINGS))]


def transcodings(sources: list[bytes]) -> list[Callable[[], list[Any]]]:
    """Likewise for lossless grey streams. It has no transcoder, so it decodes and encodes."""

    def transcode(number: int) -> list[Any]:
        return _encoder(number, None, False)(_decoder(number)(sources, None))

    return [functools.partial(transcode, number) for number in range(len(_SETTINGS))]


def _wrap(images: Sequence[Any]) -> list[Any]:
    from nvidia import nvimgcodec

    return list(nvimgcodec.as_images(list(images)))


@functools.cache
def _encoder(number: int, step: float | None, colour: bool) -> Callable[[list[Any]], list[Any]]:
    from nvidia import nvimgcodec

    encoder, kinds = nvimgcodec.Encoder(**_SETTINGS[number]), nvimgcodec.QualityType
    params = nvimgcodec.EncodeParams(
        quality_type=kinds.LOSSLESS if step is None else kinds.QUANTIZATION_STEP,
        quality_value=step or 0,
        jpeg2k_encode_params=nvimgcodec.Jpeg2kEncodeParams(
            ht=True, mct_mode=int(colour), bitstream_type=nvimgcodec.Jpeg2kBitstreamType.J2K
        ),
    )

    def encode(images: list[Any]) -> list[Any]:
        streams = list(encoder.encode(images, "jpeg2k", params=params))
        if refused := sum(stream is None for stream in streams):
            raise RuntimeError(f"it refused {refused} of {len(images)} images")
        return streams

    return encode


@functools.cache
def _decoder(number: int) -> Callable[..., list[Any]]:
    from nvidia import nvimgcodec

    backend = nvimgcodec.Backend(nvimgcodec.BackendKind.GPU_ONLY)
    decoder = nvimgcodec.Decoder(backends=[backend], **_SETTINGS[number])
    params = nvimgcodec.DecodeParams(
        color_spec=nvimgcodec.ColorSpec.UNCHANGED, allow_any_depth=True
    )

    def decode(sources: list[bytes], images: list[Any] | None) -> list[Any]:
        streams = [nvimgcodec.CodeStream(source) for source in sources]
        return list(decoder.decode(streams, images=images, params=params))

    return decode


def _call(
    decode: Callable[..., list[Any]], batch: Sequence[Stream], reuse: bool
) -> Callable[[], list[Any]]:
    sources = [stream.encoded for stream in batch]
    images = decode(sources, None)
    if refused := sum(image is None for image in images):
        raise RuntimeError(f"it refused {refused} of {len(sources)} streams")
    return functools.partial(decode, sources, images if reuse else None)


def _on_host(image: Any) -> Pixels:
    pixels = np.array(image.cpu())
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
