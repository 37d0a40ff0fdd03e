"""Module images that carry host object code in place of a device's machine code."""

import functools
import hashlib
import json
import re
import threading
from pathlib import Path

import llvmlite

from numbagpu.jit import compiler
from tests.emulator.faults import Refusal
from tests.emulator.kernels import host, translation
from tests.emulator.kernels.clusters import ClusterKernel
from tests.emulator.kernels.kernel import Kernel

_DIGEST_BYTES = 32
_captured = threading.local()


def fingerprint():
    """Changes whenever the same kernel would give another image."""
    sources = sorted(path for path in Path(__file__).parent.iterdir() if path.is_file())
    digest = hashlib.sha256(f"{llvmlite.__version__} {host.processor()}".encode())
    for path in sources:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@functools.cache
def _listen_to_nvvm():
    from numba.cuda.cudadrv import nvvm

    compile_ir = nvvm.compile_ir

    def listener(modules, **options):
        if (kept := getattr(_captured, "modules", None)) is not None:
            kept[:] = [modules] if isinstance(modules, str) else modules
            options["opt"] = 0  # NVVM need only accept it; this PTX never runs.
        return compile_ir(modules, **options)

    nvvm.compile_ir = listener


def compile_kernel(function, arguments, cc, bounds):
    """Compiles for the device as usual, then translates what NVVM was given."""
    _listen_to_nvvm()
    modules = _captured.modules = []
    try:
        ptx = compiler.compile_ptx(function, arguments, cc, bounds)
    finally:
        del _captured.modules
    (entry,) = re.findall(r"\.entry\s+([\w$]+)", ptx)
    text, argument_bytes = translation.translate(modules, entry)
    header = {
        "entry": entry,
        "title": f"kernel {function.__qualname__}",
        "argument_bytes": argument_bytes,
        "max_threads": bounds if isinstance(bounds, int) else bounds[0],
    }
    body = json.dumps(header).encode() + b"\n" + host.compile_object(text)
    return compiler.Binary(entry, hashlib.sha256(body).digest() + body)


@functools.cache
def load(image):
    digest, body = image[:_DIGEST_BYTES], image[_DIGEST_BYTES:]
    if hashlib.sha256(body).digest() != digest:
        raise Refusal("INVALID_IMAGE")
    header, code = body.split(b"\n", 1)
    kernel = Kernel(code, **json.loads(header))
    return ClusterKernel(code, **json.loads(header)) if kernel.state.uses_clusters else kernel
