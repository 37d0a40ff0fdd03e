"""The ``numbagpu`` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numbagpu
from numbagpu.cli import demo, info
from numbagpu.cli.errors import CommandError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="numbagpu", description=numbagpu.__doc__)
    parser.add_argument("--version", action="version", version=f"numbagpu {numbagpu.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    options = commands.add_parser(
        "demo",
        help="tint and blur a photograph, check the result and show the timings",
        description="Tints and blurs a photograph on the GPU, or with NumPy if there is none.",
    )
    options.add_argument(
        "image",
        nargs="?",
        type=Path,
        metavar="IMAGE",
        help="any picture that Pillow opens (default: a photograph from scikit-image)",
    )
    options.add_argument(
        "-o",
        "--output",
        type=Path,
        help=f"where to save before and after, side by side (default: {demo.DEFAULT_OUTPUT})",
    )
    options.add_argument("-f", "--force", action="store_true", help="replace an existing output")
    commands.add_parser("info", help="show the device, the libraries found and what to install")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    arguments = build_parser().parse_args(argv)
    try:
        if arguments.command == "demo":
            demo.run(arguments.image, arguments.output, force=arguments.force)
        else:
            info.run()
    except (CommandError, numbagpu.Error, MemoryError) as error:
        sys.stdout.flush()
        print(f"numbagpu: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
