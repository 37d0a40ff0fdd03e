"""Compiles and loads LLVM IR for this processor."""

import ctypes
import ctypes.util
import functools

import llvmlite.binding as llvm


def processor():
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def target_machine():
    """A new one each time, since an execution engine takes ownership of its own."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*processor(), opt=0, jit=True)


@functools.cache
def math_library():
    return ctypes.CDLL(ctypes.util.find_library("m"), ctypes.RTLD_GLOBAL)


def parse(text):
    # In a shared context, named types would be renamed from one module to the next.
    return llvm.parse_assembly(text, llvm.create_context())


def compile_object(text):
    """Unoptimised, since most tests spend far longer compiling a kernel than running it."""
    machine, module = target_machine(), parse(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def load_object(code):
    """An execution engine, which must outlive the use of the addresses that it gives."""
    math_library()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
