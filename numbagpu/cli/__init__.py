"""The ``numbagpu`` command."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numbagpu
from numbagpu.cli import info, warmup, workloads
from numbagpu.cli.demo import command as demo
from numbagpu.cli.errors import CommandError
from numbagpu.cli.requirements import missing_packages, require

_SAFETY = (
    "Sources are never changed, and each result is decoded again and checked. A file that fails is "
    "reported and makes the exit status 1; the rest go on. Run the same command again to finish a "
    "run that was interrupted."
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="numbagpu", description=numbagpu.__doc__)
    parser.add_argument("--version", action="version", version=f"numbagpu {numbagpu.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_decode_options(
        commands.add_parser(
            "decode",
            help="turn JPEG 2000 files into PNG, TIFF or NumPy files",
            description="Decodes HTJ2K and classic JPEG 2000 files in batches. Samples are written "
            "as they are, without rescaling. A file that fails is reported and makes the exit "
            "status 1; the rest go on.",
        )
    )
    _add_encode_options(
        commands.add_parser(
            "encode",
            help="turn PNG, TIFF and NumPy files into HTJ2K",
            description=f"Encodes pictures as HTJ2K, losslessly unless --step is given. {_SAFETY}",
        )
    )
    _add_archive_options(
        commands.add_parser(
            "transcode",
            help="turn classic JPEG 2000 files and DICOM files into HTJ2K",
            description=f"Rewrites files as HTJ2K that decodes to the same samples. {_SAFETY}",
        ),
        "a JPEG 2000 or DICOM file",
    )
    _add_demo_options(
        commands.add_parser(
            "demo",
            help="decode, tint and blur a photograph, commit to a trace, and check the results",
            description="Decodes a photograph from HTJ2K, tints and blurs it, and shows the "
            "timings. Then commits to an execution trace, and opens it. Both run on the GPU, or "
            "on the CPU if there is none.",
        )
    )
    commands.add_parser("info", help="show the device, the libraries found and what to install")
    _add_warmup_options(
        commands.add_parser(
            "warmup",
            help="compile the common kernels now, so that first calls are quick",
            description="Fills the kernel cache by making small calls. A family that fails is "
            "reported and makes the exit status 1; the rest go on.",
        )
    )
    return parser


def _add_decode_options(options: argparse.ArgumentParser) -> None:
    options.add_argument(
        "files",
        nargs="+",
        type=_path,
        metavar="FILE",
        help="a raw codestream (.j2c, .j2k), or a .jph or .jp2 file",
    )
    _add_batch_options(options)
    options.add_argument(
        "--format",
        choices=("png", "tiff", "npy"),
        help="default: PNG, or TIFF for signed samples, over 16 bits or over 4 channels",
    )
    options.add_argument(
        "--reduce", type=_count, default=0, metavar="N", help="halve the size N times"
    )


def _add_batch_options(options: argparse.ArgumentParser) -> None:
    options.add_argument(
        "-o",
        "--output",
        type=_path,
        required=True,
        metavar="DIR",
        help="the folder for the results, which is made if need be",
    )
    options.add_argument(
        "--device",
        type=_device,
        default="auto",
        metavar="{auto,gpu,cuda:N,cpu}",
        help="default: auto, the GPU if there is one",
    )
    options.add_argument(
        "-f", "--force", action="store_true", help="replace outputs that existed before"
    )


def _add_archive_options(options: argparse.ArgumentParser, kind: str) -> None:
    options.add_argument(
        "paths",
        nargs="+",
        type=_path,
        metavar="PATH",
        help=f"{kind}, or a folder to search with its subfolders",
    )
    _add_batch_options(options)


def _add_encode_options(options: argparse.ArgumentParser) -> None:
    _add_archive_options(options, "a PNG, TIFF or NumPy file")
    options.add_argument(
        "--format",
        choices=("jph", "j2c"),
        default="jph",
        help="default: jph; j2c is a raw codestream",
    )
    options.add_argument(
        "--step", type=_step, metavar="X", help="lossy, with this quantiser step in sample units"
    )
    options.add_argument(
        "--bits",
        type=int,
        choices=range(1, 17),
        metavar="N",
        help="the depth of a sample, from 1 to 16 (default: that of the file)",
    )


def _step(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def _path(text: str) -> Path:
    """A shell leaves the ``~`` of ``--output=~/pictures``, and any that is quoted."""
    return Path(os.path.expanduser(text))


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|gpu|cpu|cuda:[0-9]{1,4}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not auto, gpu, cuda:N or cpu")
    return text


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text) <= 32):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 32")
    return int(text)


def _add_demo_options(options: argparse.ArgumentParser) -> None:
    options.add_argument(
        "image",
        nargs="?",
        type=_path,
        metavar="IMAGE",
        help="a JPEG 2000 file, or any picture that Pillow opens (default: one from scikit-image)",
    )
    options.add_argument(
        "-o",
        "--output",
        type=_path,
        help=f"where to save before and after, side by side (default: {demo.DEFAULT_OUTPUT})",
    )
    options.add_argument("-f", "--force", action="store_true", help="replace an existing output")


def _add_warmup_options(options: argparse.ArgumentParser) -> None:
    options.add_argument(
        "families",
        nargs="*",
        metavar="FAMILY",
        help=f"any of {', '.join(sorted(workloads.FAMILIES))} (default: all that the device runs)",
    )
    options.add_argument(
        "--device",
        choices=("auto", "gpu", "cpu"),
        default="auto",
        help="default: auto, the CPU's image decoders, and the GPU if there is one",
    )
    options.add_argument("--double", action="store_true", help="add float64 and complex128")
    options.add_argument(
        "--lengths",
        type=_lengths,
        metavar="N,N,...",
        help="the lengths of transforms, filters and circle columns, in place of the usual ones",
    )
    options.add_argument(
        "-j",
        "--jobs",
        type=_jobs,
        metavar="N",
        help=f"how many processes (default: one a core, up to {warmup.MOST_JOBS_BY_DEFAULT})",
    )


def _lengths(text: str) -> list[int]:
    parts = text.split(",")
    if not all(part.isdecimal() and 2 <= int(part) <= 1 << 30 for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of lengths from 2 to 2^30")
    return [int(part) for part in parts]


def _jobs(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _run(arguments: argparse.Namespace) -> None:
    if arguments.command in ("decode", "encode", "transcode"):
        missing = missing_packages(imagecodecs="imagecodecs", tifffile="tifffile", tqdm="tqdm")
        require(arguments.command, missing)
    if arguments.command == "decode":
        from numbagpu.cli import decode

        decode.run(
            arguments.files,
            arguments.output,
            file_format=arguments.format,
            device=arguments.device,
            reduce=arguments.reduce,
            force=arguments.force,
        )
    elif arguments.command == "encode":
        from numbagpu.cli import encode

        encode.run(
            arguments.paths,
            arguments.output,
            file_format=arguments.format,
            step=arguments.step,
            bits=arguments.bits,
            device=arguments.device,
            force=arguments.force,
        )
    elif arguments.command == "transcode":
        from numbagpu.cli import transcode

        transcode.run(
            arguments.paths, arguments.output, device=arguments.device, force=arguments.force
        )
    elif arguments.command == "demo":
        demo.run(arguments.image, arguments.output, force=arguments.force)
    elif arguments.command == "warmup":
        warmup.run(
            arguments.families,
            device=arguments.device,
            double=arguments.double,
            lengths=arguments.lengths,
            jobs=arguments.jobs,
        )
    else:
        info.run()


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    arguments = build_parser().parse_args(argv)
    try:
        _run(arguments)
    except (CommandError, numbagpu.Error, MemoryError) as error:
        sys.stdout.flush()
        print(f"numbagpu: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
