"""Rewrites a kernel's NVVM IR for the host. Only what belongs to NVVM is replaced.

``twins.ll``, ``warps.ll``, ``clusters.ll`` and ``libdevice.ll`` have the replacements,
``checks.ll`` the tests of memory accesses, and ``grid.ll`` the loops over blocks and threads.
"""

import re
from pathlib import Path

import llvmlite.binding as llvm

from tests.emulator.faults import Untranslatable
from tests.emulator.kernels import accesses, host

_ASSEMBLY_TWINS = {
    "barrier.cluster.arrive;": "cluster.arrive",
    "barrier.cluster.arrive.relaxed;": "cluster.arrive",
    "barrier.cluster.wait;": "cluster.wait",
    "barrier.cluster.arrive; barrier.cluster.wait;": "cluster.sync",
    "mapa.u64 $0, $1, $2;": "cluster.mapa",
    "mov.u32 $0, %cluster_ctarank;": "cluster.ctarank",
    "mov.u32 $0, %cluster_nctarank;": "cluster.nctarank",
    "cvt.f32.f16 $0, $1;": "cvt.f32.f16",
    "cvt.rn.f16.f32 $0, $1;": "cvt.rn.f16.f32",
    "cvt.rn.f16.f64 $0, $1;": "cvt.rn.f16.f64",
    "mul.hi.u64 $0, $1, $2;": "mul.hi.u64",
    "mad.wide.s32 $0, $1, $2, $3;": "mad.wide.s32",
    "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
    "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};": "mma.m16n8k32.s8",
    "mov.b64 $0, $1;": "mov.b64",
    "brev.b64 $0, $1;": "brev.b64",
    "cp.async.bulk.prefetch.L2.global [$0], $1;": "cp.async.bulk.prefetch",
    "mov.u32 $0, %lanemask_lt;": "lanemask_lt",
    "mov.u32 $0, %dynamic_smem_size;": "dynamic_smem_size",
}
# The twins that wait for other threads, so that a kernel which calls one needs fibers.
_WAITING_TWINS = ("twin.barrier0", "twin.bar.warp.sync", "twin.shfl.sync.i32", "twin.vote.sync")
_SUPPORT = ("grid.ll", "checks.ll", "twins.ll", "warps.ll", "libdevice.ll")
_EXPORTED = ("launch", "start_block", "continue_block")
_FROM_LIBC = ("getcontext", "makecontext", "setcontext", "_setjmp", "_longjmp")
_SCALAR_BYTES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}

_NVVM_ONLY = re.compile(r'^(target triple|!nvvm|@"?llvm\.used).*$', re.M)
_DATA_LAYOUT = re.compile(r"^target datalayout.*$", re.M)
_ASSEMBLY = re.compile(r'\basm\s+(?:sideeffect\s+)?"([^"]*)",\s*"[^"]*"')


def translate(modules, entry):
    """The host's IR, which defines ``launch``, and the size of the packed arguments."""
    kernel = _link([_rename_nvvm(text) for text in modules])
    parameters = [str(argument.type) for argument in kernel.get_function(entry).arguments]
    _promote_to_registers(kernel)
    text = accesses.check_accesses(_DATA_LAYOUT.sub("", str(kernel)))
    text, poison = accesses.isolate_shared_arrays(text + accesses.list_variables(kernel))
    waits = any(f"@{twin}(" in text for twin in _WAITING_TWINS)
    uses_clusters = "@twin.cluster." in text
    thread, argument_bytes = _thread_function(entry, parameters, uses_clusters)
    text = _flatten_address_spaces(text) + thread + _function("poison_shared_memory()", poison)
    text += f"@uses_fibers = constant i1 {str(waits).lower()}\n"
    text += f"@state.uses_clusters = global i64 {int(uses_clusters)}\n"
    text += "declare void @leave_cluster()\n" * uses_clusters
    program = _link([text, _support(uses_clusters)])
    _resolve(program)
    return str(program), argument_bytes


def _support(with_clusters=True):
    names = _SUPPORT + ("clusters.ll",) * with_clusters
    return "".join(Path(__file__).with_name(name).read_text() for name in names)


def _link(texts):
    context = llvm.create_context()
    first, *rest = (llvm.parse_assembly(text, context) for text in texts)
    for module in rest:
        first.link_in(module)
    return first


def _rename_nvvm(text):
    """Done on the text, because LLVM's parser would upgrade or reject NVVM's older intrinsics."""
    used = set()

    def twin_of(match):
        if match[1] not in _ASSEMBLY_TWINS:
            raise Untranslatable(f"the emulator has no twin for the inline PTX {match[1]!r}")
        used.add(name := f"@twin.{_ASSEMBLY_TWINS[match[1]]}")
        return name

    text = _ASSEMBLY.sub(twin_of, _NVVM_ONLY.sub("", text)).replace("llvm.nvvm.", "twin.")
    for name in sorted(used):
        signature = re.search(rf"^define (.* {re.escape(name)}\(.*\))", _support(), re.M)[1]
        text += f"\ndeclare {signature}\n"
    # Otherwise the linker may drop a device function before it meets the caller.
    return text.replace("define linkonce_odr", "define weak_odr")


def _promote_to_registers(module):
    """Or every variable would be checked. Other passes might drop or merge a bad access."""
    options, passes = llvm.create_pipeline_tuning_options(), llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(host.target_machine(), options))


def _thread_function(entry, parameters, uses_clusters):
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
    lines += ["call void @leave_cluster()"] * uses_clusters
    return _function("thread(ptr %packed)", lines), offset


def _flatten_address_spaces(text):
    return re.sub(r" addrspace\(\d\)", "", text).replace("addrspacecast", "bitcast")


def _function(signature, lines):
    return "\n  ".join([f"define void @{signature} {{", *lines, "ret void"]) + "\n}\n"


def _resolve(program):
    """Points libdevice's functions at the C library's, and hides all that Python does not call."""
    for function in program.functions:
        name = function.name
        if not function.is_declaration:
            function.linkage = "external" if name in _EXPORTED else "internal"
        elif name.startswith("__nv_") and hasattr(host.math_library(), name[5:]):
            function.name = name[5:]
        elif not (name.startswith("llvm.") or name in _FROM_LIBC):
            original = name.replace("twin.", "llvm.nvvm.")
            raise Untranslatable(f"the emulator has no twin for {original}")
    for variable in program.global_variables:
        if not variable.name.startswith("state."):
            variable.linkage = "internal"
