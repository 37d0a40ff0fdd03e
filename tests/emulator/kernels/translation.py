"""Rewrites a kernel's NVVM IR for the host. Only what belongs to NVVM is replaced.

``twins.ll`` and ``libdevice.ll`` have the replacements, ``checks.ll`` the tests of memory accesses,
and ``grid.ll`` the loops over blocks and threads.
"""

import itertools
import re
from pathlib import Path

import llvmlite.binding as llvm

from tests.emulator.kernels import host

_ASSEMBLY_TWINS = {
    "cvt.f32.f16 $0, $1;": "cvt.f32.f16",
    "cvt.rn.f16.f32 $0, $1;": "cvt.rn.f16.f32",
    "cvt.rn.f16.f64 $0, $1;": "cvt.rn.f16.f64",
    "mul.hi.u64 $0, $1, $2;": "mul.hi.u64",
    "mov.b64 $0, $1;": "mov.b64",
    "brev.b64 $0, $1;": "brev.b64",
}
# The twins that wait for other threads, so that a kernel which calls one needs fibers.
_WAITING_TWINS = ("twin.barrier0",)
_SUPPORT = ("grid.ll", "checks.ll", "twins.ll", "libdevice.ll")
_FROM_LIBC = ("getcontext", "makecontext", "swapcontext", "memcmp")
_MARGIN = "[4096 x i8]"
_SCALAR_BYTES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}

_NAME = r'(?:"[^"]*"|[\w.$-]+)'
_NVVM_ONLY = re.compile(r'^(target |!nvvm|@"?llvm\.used).*$', re.M)
_ASSEMBLY = re.compile(r'\basm\s+(?:sideeffect\s+)?"([^"]*)",\s*"[^"]*"')
_GLOBAL_POINTER = rf"ptr addrspace\(1\) (?P<pointer>%{_NAME})(?=, align (?P<align>\d+))"
_LOAD = re.compile(rf"^  %{_NAME} = load (?:volatile )?(?P<type>.+), {_GLOBAL_POINTER}", re.M)
_STORE = re.compile(
    rf"^  store (?:volatile )?(?P<type><[^>]+>|\[[^\]]+\]|{{[^}}]+}}|\w+) .+, {_GLOBAL_POINTER}",
    re.M,
)
_UNCHECKED = re.compile(r"^.*\b(load|store|atomicrmw|cmpxchg) .*addrspace\(1\) %.*$", re.M)
_SHARED = re.compile(rf"^(@{_NAME}) = (.*)addrspace\(3\) global (.+?)(?: undef)?, align \d+", re.M)


class Untranslatable(NotImplementedError):
    """The kernel uses something that has no twin yet."""


def translate(modules, entry):
    """The host's IR, which defines ``launch``, and the size of the packed arguments."""
    kernel = _link([_rename_nvvm(text) for text in modules])
    parameters = [str(argument.type) for argument in kernel.get_function(entry).arguments]
    text = _check_global_accesses(str(kernel))
    waits = any(f"@{twin}(" in text for twin in _WAITING_TWINS)
    thread, argument_bytes = _thread_function(entry, parameters)
    text = _flatten_address_spaces(_guard_shared_memory(text)) + thread
    text += f"@uses_fibers = constant i1 {str(waits).lower()}\n"
    support = "".join(Path(__file__).with_name(n).read_text() for n in _SUPPORT)
    program = _link([text, support])
    _resolve(program)
    return str(program), argument_bytes


def _link(texts):
    context = llvm.create_context()
    first, *rest = (llvm.parse_assembly(text, context) for text in texts)
    for module in rest:
        first.link_in(module)
    return first


def _rename_nvvm(text):
    """Done on the text, because LLVM's parser would upgrade or reject NVVM's older intrinsics."""
    twins = Path(__file__).with_name("twins.ll").read_text()
    used = set()

    def twin_of(match):
        if match[1] not in _ASSEMBLY_TWINS:
            raise Untranslatable(f"the emulator has no twin for the inline PTX {match[1]!r}")
        used.add(name := f"@twin.{_ASSEMBLY_TWINS[match[1]]}")
        return name

    text = _ASSEMBLY.sub(twin_of, _NVVM_ONLY.sub("", text)).replace("llvm.nvvm.", "twin.")
    for name in sorted(used):
        signature = re.search(rf"^define (.* {re.escape(name)}\(.*\))", twins, re.M)[1]
        text += f"\ndeclare {signature}\n"
    # Otherwise the linker may drop a device function before it meets the caller.
    return text.replace("define linkonce_odr", "define weak_odr")


def _check_global_accesses(text):
    numbers = itertools.count()

    def checked(match, writes):
        name = f"%checked.{next(numbers)}"
        size = _size_of(match["type"])
        arguments = f"ptr {match['pointer']}, i64 {size}, i64 {match['align']}, i64 {writes}"
        access = match[0].removesuffix(f"ptr addrspace(1) {match['pointer']}")
        return f"  {name} = call ptr @check({arguments})\n{access}ptr {name}"

    text = _STORE.sub(lambda m: checked(m, 1), _LOAD.sub(lambda m: checked(m, 0), text))
    if missed := _UNCHECKED.search(text):
        raise Untranslatable(f"the emulator cannot check the access {missed[0].strip()!r}")
    return text + "declare ptr @check(ptr, i64, i64, i64)\n"


def _thread_function(entry, parameters):
    """``thread`` unpacks the arguments by C's alignment rules and calls the kernel."""
    lines, arguments, offset = [], [], 0
    for number, kind in enumerate(parameters):
        if kind not in _SCALAR_BYTES:
            raise Untranslatable(f"the emulator cannot pass a kernel parameter of type {kind}")
        offset += -offset % _SCALAR_BYTES[kind]
        lines.append(f"%at{number} = getelementptr i8, ptr %packed, i64 {offset}")
        lines.append(f"%value{number} = load {kind}, ptr %at{number}, align 1")
        arguments.append(f"{kind} %value{number}")
        offset += _SCALAR_BYTES[kind]
    lines.append(f'call void @"{entry}"({", ".join(arguments)})')
    return _function("thread(ptr %packed)", lines), offset


def _guard_shared_memory(text):
    """Puts margins around each shared array, and adds functions that poison and inspect them."""
    poison, inspect = [], []

    def guarded(match):
        name, linkage, kind = match.groups()
        if "external" in linkage:
            raise Untranslatable("the emulator has no dynamic shared memory")
        whole, padded = f"@guarded.{len(poison)}", f"<{{ {_MARGIN}, {kind}, {_MARGIN} }}>"
        before, array, after = (
            f"getelementptr ({padded}, ptr {whole}, i32 0, i32 {part})" for part in range(3)
        )
        poison.append(f"call void @poison(ptr {whole}, i64 {_size_of(padded)})")
        for margin in (before, after):
            inspect.append(f"call void @check_margin(ptr {margin}, i64 {_size_of(_MARGIN)})")
        return f"{whole} = global {padded} undef, align 256\n{name} = private alias i8, ptr {array}"

    text = _SHARED.sub(guarded, text)
    text += _function("poison_shared_memory()", poison) + "declare void @poison(ptr, i64)\n"
    text += _function("check_shared_memory()", inspect) + "declare void @check_margin(ptr, i64)\n"
    return text


def _flatten_address_spaces(text):
    return re.sub(r" addrspace\(\d\)", "", text).replace("addrspacecast", "bitcast")


def _size_of(kind):
    return f"ptrtoint (ptr getelementptr ({kind}, ptr null, i32 1) to i64)"


def _function(signature, lines):
    return "\n  ".join([f"define void @{signature} {{", *lines, "ret void"]) + "\n}\n"


def _resolve(program):
    """Points libdevice's functions at the C library's, and hides all but ``launch``."""
    for function in program.functions:
        name = function.name
        if not function.is_declaration:
            function.linkage = "external" if name == "launch" else "internal"
        elif name.startswith("__nv_") and hasattr(host.math_library(), name[5:]):
            function.name = name[5:]
        elif not (name.startswith("llvm.") or name in _FROM_LIBC):
            original = name.replace("twin.", "llvm.nvvm.")
            raise Untranslatable(f"the emulator has no twin for {original}")
    for variable in program.global_variables:
        if not variable.name.startswith("state."):
            variable.linkage = "internal"
