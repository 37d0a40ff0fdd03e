"""What the encoder compiles, listed so that the pieces can be compiled side by side."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from numbagpu.htj2k.codestream.packet_rows import list_packets
from numbagpu.htj2k.encoder.blocks import host as blocks
from numbagpu.htj2k.encoder.codestream import pieces
from numbagpu.htj2k.encoder.wavelet import host as wavelet
from numbagpu.htj2k.pipeline.compiling import PARSER, Jobs
from numbagpu.jit.cache.jobs import precompile
from numbagpu.jit.host import job_of

if TYPE_CHECKING:
    from numbagpu.runtime.devices import Device

_CODESTREAM = (*PARSER, pieces.list_pieces, list_packets, pieces.copy_pieces)


def jobs_for(device: Device | None) -> Jobs:
    """None stands for the CPU. Transcoding also needs the decoder's parser and block decoders."""
    codestream = map(job_of, _CODESTREAM)
    if device is None:
        wavelets = map(job_of, reversed(wavelet.ANALYSERS))
        return Jobs(
            [job_of(blocks.code_blocks), *codestream], [*wavelets], [job_of(blocks.add_refinements)]
        )
    # The CPU does without these, and so without numba.cuda.
    from numbagpu.htj2k.encoder import kernels
    from numbagpu.htj2k.pipeline import uploads
    from numbagpu.runtime.dispatch.launcher import job_of as kernel_job

    return Jobs(
        [kernel_job(kernels.CLEANUP, device), *codestream, job_of(uploads._gather_and_send)],
        [kernel_job(kernel, device) for kernel in kernels.ANALYSES.values()],
        [kernel_job(kernels.SIGPROP, device)],
    )


@functools.cache
def prepare(device: Device | None) -> None:
    needed, likely, _ = jobs_for(device)
    precompile(needed, likely)
