"""``cdefs/`` agrees with the vendors' own headers and libraries.

cffi believes whatever it is told, so a wrong declaration would corrupt a call in silence. Each
declaration is turned into assertions, which a C compiler checks against the real header.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pycparser import CParser, c_ast
from pycparser.c_generator import CGenerator

from numbagpu.bindings import headers
from numbagpu.core import libraries

pathfinder = pytest.importorskip("cuda.pathfinder")

# The real header for each of ours, and pathfinder's names for the folders that it needs.
HEADERS = {
    "cublas": ("cublas_v2.h", ["cublas", "cudart", "cccl"]),
    "cuda": ("cuda.h", ["cudart"]),
    "cufft": ("cufftXt.h", ["cufft", "cudart"]),
    "cutensor": ("cutensor.h", ["cutensor", "cudart"]),
}
STANDARD_TYPES = ("size_t", "int32_t", "uint32_t", "int64_t", "uint64_t")
# Not every cuFFT of CUDA 12 names these.
NEW_CUFFT_STATUSES = re.compile(r"CUFFT_(MISSING_DEPENDENCY|NV\w+_FAILURE) = \w+,?")

# The runtime's headers take these qualifiers from crt/, which comes only with NVIDIA's compiler.
QUALIFIERS = """
#define CUDARTAPI
#define CUDART_CB
#define __host__
#define __device__
#define __device_builtin__
#define __cudart_builtin__
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
"""

as_c = CGenerator().visit


def check(condition, subject):
    return f'_Static_assert({condition}, "{subject} differs");'


def same_type(first, second):
    return f"__builtin_types_compatible_p(__typeof__({first}), __typeof__({second}))"


def enum_checks(name, enum):
    yield check(f"sizeof({name}) == sizeof(int)", name)
    for member in enum.values.enumerators:
        yield check(f"{member.name} == {as_c(member.value)}", member.name)


def struct_checks(name, struct):
    ours = f"struct our_{name}"
    yield f"{ours} {{ {' '.join(as_c(field) + ';' for field in struct.decls)} }};"
    yield check(f"sizeof({ours}) == sizeof({name})", name)
    for field in (field.name for field in struct.decls):
        subject = f"{name}.{field}"
        yield check(f"offsetof({ours}, {field}) == offsetof({name}, {field})", subject)
        yield check(same_type(f"(({ours} *)0)->{field}", f"(({name} *)0)->{field}"), subject)


def declaration_checks(node):
    """Ours is declared under another name, in terms of the vendor's types, and then compared."""
    name, body = node.name, node.type.type
    if isinstance(body, c_ast.Enum):
        yield from enum_checks(name, body)
    elif isinstance(body, c_ast.Struct) and body.decls:
        yield from struct_checks(name, body)
    else:
        yield re.sub(rf"\b{name}\b", f"our_{name}", as_c(node)) + ";"
        yield check(same_type(f"our_{name}", name), name)
    if isinstance(node, c_ast.Decl):  # A macro may redirect a name to a later version, as to _v2.
        yield check(f'sizeof(EXPANDED({name})) == sizeof("{name}")', f"the symbol of {name}")


def parse(text):
    """The declarations and the macros of one of our headers."""
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.S)
    macro = re.compile(r"^#define (\w+) (.+)$", re.M)
    prelude = "".join(f"typedef int {name};" for name in STANDARD_TYPES)
    nodes = CParser().parse(prelude + macro.sub("", text)).ext[len(STANDARD_TYPES) :]
    return nodes, macro.findall(text)


def program(header, text):
    nodes, macros = parse(text)
    lines = [
        "#include <stddef.h>",
        f"#include <{header}>",
        "#define QUOTED(name) #name",
        "#define EXPANDED(name) QUOTED(name)",
        *(line for node in nodes for line in declaration_checks(node)),
        *(check(f"{name} == {value}", name) for name, value in macros),
    ]
    return "\n".join(lines) + "\n"


def header_directory(component):
    """A library that only the loader's path leads to has its headers beside it."""
    found = pathfinder.find_nvidia_header_directory(component)
    return found or Path(libraries.locate(component)).parent.parent / "include"


def cufft_header_version():
    text = Path(header_directory("cufft"), "cufft.h").read_text()
    return int(re.search(r"#define CUFFT_VERSION (\d+)", text)[1])


def compile_against_vendor(name, text, folder):
    header, components = HEADERS[name]
    includes = [header_directory(component) for component in components]
    (folder / "crt").mkdir()
    (folder / "crt" / "host_config.h").touch()
    (folder / "crt" / "host_defines.h").write_text(QUALIFIERS)
    (folder / "check.c").write_text(program(header, text))
    compiler = ["cc"] if shutil.which("cc") else [sys.executable, "-m", "ziglang", "cc"]
    options = [f"-I{include}" for include in (*includes, folder)]
    command = [*compiler, "-std=gnu11", *options, "-c", "check.c", "-o", "check.o"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_every_header_is_checked():
    folder = headers.header_path("cuda").parent
    assert {path.stem for path in folder.glob("*.h")} == set(HEADERS)


@pytest.mark.parametrize("name", HEADERS)
def test_declarations_match_the_vendors(name, tmp_path):
    text = headers.header_path(name).read_text()
    if name == "cufft" and cufft_header_version() < 12000:
        text = NEW_CUFFT_STATUSES.sub("", text)
    result = compile_against_vendor(name, text, tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("name", "right", "wrong", "subject"),
    [
        ("cufft", "long long batch", "int batch", "cufftMakePlanMany64"),
        ("cufft", "typedef int cufftHandle", "typedef long cufftHandle", "cufftHandle"),
        ("cufft", "CUFFT_C2R = 0x2c", "CUFFT_C2R = 0x2b", "CUFFT_C2R"),
        ("cufft", "CUFFT_FORWARD -1", "CUFFT_FORWARD 1", "CUFFT_FORWARD"),
        ("cuda", "unsigned int sharedMemBytes;", "", "CUlaunchConfig.hStream"),
        ("cuda", "unsigned int numAttrs;", "size_t numAttrs;", "CUlaunchConfig.numAttrs"),
        ("cuda", "CUresult cuCtxGetId", "CUresult cuCtxDestroy(CUcontext), cuCtxGetId", "Destroy"),
        ("cutensor", "const int32_t *modeB", "const int64_t *modeB", "cutensorCreateContraction"),
        ("cutensor", "extern cutensorComputeDescriptor_t", "extern int", "COMPUTE_DESC_32F"),
    ],
)
def test_a_wrong_declaration_is_caught(name, right, wrong, subject, tmp_path):
    text = headers.header_path(name).read_text()
    assert right in text
    result = compile_against_vendor(name, text.replace(right, wrong), tmp_path)
    assert result.returncode != 0
    assert f"{subject} differs" in result.stderr


@pytest.mark.parametrize(
    "name", [pytest.param("cuda", marks=pytest.mark.gpu), "cublas", "cufft", "cutensor"]
)
def test_every_symbol_is_in_the_real_library(name):
    nodes, _ = parse(headers.header_path(name).read_text())
    symbols = [node.name for node in nodes if isinstance(node, c_ast.Decl)]
    library = headers.declarations(name).dlopen(libraries.locate(name))
    assert symbols
    assert [symbol for symbol in symbols if not getattr(library, symbol, None)] == []
