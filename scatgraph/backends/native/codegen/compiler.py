"""Compiles LLVM IR to object code through the disk cache, and loads it into this process."""

import hashlib
import os
import threading
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding as llvm

from scatgraph.backends.native.codegen.kernel import SYMBOL_PLACEHOLDER
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.native.codegen.object_cache import read_object, write_object

_lock = threading.Lock()
_libraries: dict[str, Any] = {}  # by symbol; unloading one would free its code


class ObjectCode(NamedTuple):
    symbol: str
    content: bytes  # position-independent machine code, or PTX


def compile_object(module_text: str, machine: Machine) -> ObjectCode:
    """Return the object code of a module that defines `SYMBOL_PLACEHOLDER`."""
    identity = module_text, llvm.llvm_version_info, machine.triple, machine.cpu, machine.features
    symbol = "scatgraph_" + hashlib.sha256(repr(identity).encode()).hexdigest()
    if (content := read_object(symbol)) is None:
        with _lock:
            module = llvm.parse_assembly(module_text.replace(SYMBOL_PLACEHOLDER, symbol))
            module.triple = machine.triple
            module.verify()
            target_machine = _create_target_machine(machine.triple, machine.cpu, machine.features)
            if machine.triple.startswith("nvptx"):
                content = _compile_ptx(module, target_machine)
            else:  # the generated code needs no optimisation passes, which saves time
                content = bytes(target_machine.emit_object(module))
        write_object(symbol, content)
    return ObjectCode(symbol, content)


def load_function(code: ObjectCode) -> int:
    """Return the address of the function, which stays valid for the life of the process."""
    with _lock:
        if code.symbol not in _libraries:
            library = llvm.JITLibraryBuilder().add_object_img(code.content).add_current_process()
            _libraries[code.symbol] = library.export_symbol(code.symbol).link(
                _create_jit(), code.symbol
            )
        return int(_libraries[code.symbol][code.symbol])


def _compile_ptx(module: Any, target_machine: Any) -> bytes:
    """The passes fold constant arguments and tables, and move private arrays to registers."""
    module.data_layout = str(target_machine.target_data)
    passes = llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(module, passes)
    return str(target_machine.emit_assembly(module)).encode()


@cache
def _create_target_machine(triple: str, cpu: str, features: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


@cache
def _create_jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink keeps an object's sections together, as the small code model needs.
    return llvm.create_lljit_compiler(use_jit_link=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
