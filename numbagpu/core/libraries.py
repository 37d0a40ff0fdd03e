"""Finds NVIDIA's libraries, and says how to install one that is missing."""

from __future__ import annotations

import sys

from numbagpu.core.errors import MissingLibraryError

# Pathfinder's name for each library, its title, and its wheels for CUDA 12 and 13.
_CATALOGUE = {
    "cudart": ("CUDA runtime", "nvidia-cuda-runtime-cu12", "nvidia-cuda-runtime"),
    "nvvm": ("NVVM", "nvidia-cuda-nvcc-cu12", "nvidia-nvvm"),
    "nvrtc": ("NVRTC", "nvidia-cuda-nvrtc-cu12", "nvidia-cuda-nvrtc"),
    "nvJitLink": ("nvJitLink", "nvidia-nvjitlink-cu12", "nvidia-nvjitlink"),
    "cufft": ("cuFFT", "nvidia-cufft-cu12", "nvidia-cufft"),
    "cublasLt": ("cuBLAS", "nvidia-cublas-cu12", "nvidia-cublas"),
    "cublas": ("cuBLAS", "nvidia-cublas-cu12", "nvidia-cublas"),
    "cutensor": ("cuTENSOR", "'cutensor-cu12>=2.9'", "'cutensor-cu13>=2.9'"),
}
NAMES = tuple(_CATALOGUE)

# cuTENSOR links to these, but its wheel does not lead the loader to them.
_LOAD_FIRST = {"cutensor": ("cublasLt", "nvrtc")}


def title(name: str) -> str:
    return _CATALOGUE[name][0]


def install_command(name: str) -> str:
    """The pip command for a library, in the CUDA generation of the installed cuda-bindings."""
    from importlib import metadata

    try:
        is_cuda_12 = metadata.version("cuda-bindings").startswith("12.")
    except metadata.PackageNotFoundError:
        is_cuda_12 = False
    return f"pip install {_CATALOGUE[name][1 if is_cuda_12 else 2]}"


def missing(name: str, problem: str) -> MissingLibraryError:
    return MissingLibraryError(f"{title(name)} {problem}; install it with: {install_command(name)}")


def loads(name: str) -> bool:
    try:
        locate(name)
    except MissingLibraryError:
        return False
    return True


def locate(name: str) -> str:
    """Loads a library, or finds the copy already in this process, and returns its path."""
    if name == "cuda":
        return "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    for dependency in _LOAD_FIRST.get(name, ()):
        locate(dependency)
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return str(load_nvidia_dynamic_lib(name).abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise missing(name, "could not be loaded") from error
