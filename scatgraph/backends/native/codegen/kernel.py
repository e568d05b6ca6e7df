"""The calling convention of kernels, and the translation of a kernel's definition to LLVM IR."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache

from scatgraph.backends.native.codegen.builder import Builder
from scatgraph.backends.native.codegen.kernel_builder import CpuKernelBuilder
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.native.codegen.values import (
    Index,
    IndexPointer,
    OffsetPointer,
    Pointer,
)

# `definition(builder, *arguments, **options)` emits a kernel's body. Its positional parameters are
# read at run time, and are annotated with their types. Its keyword-only ones specialise the code.
type KernelDefinition = Callable[..., None]

SYMBOL_PLACEHOLDER = "scatgraph_symbol"
# An integer argument is one 64-bit word. A pointer is its buffer's slot, its byte offset in that
# buffer and, for bounds checks, its length: a constant plus a length for each image.
POINTER_WORD_COUNT = 4
PARAMETERS = "ptr %arguments, ptr %buffers, i64 %job, i64 %image_count, ptr %status"


@dataclass(frozen=True)
class Kernel:
    """A definition, specialised by its `options`."""

    definition: KernelDefinition
    options: tuple[tuple[str, Hashable], ...] = ()

    def __str__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self.options)
        return f"{self.definition.__name__}[{options}]"

    def generate_ir(self, machine: Machine) -> str:
        """Return a module that defines the function `SYMBOL_PLACEHOLDER`."""
        builder = CpuKernelBuilder(machine)
        arguments: list[Index | Pointer] = []
        position = 0
        for kind in get_parameter_types(self.definition).values():
            if issubclass(kind, Pointer):
                arguments.append(_load_pointer(builder, kind, position))
                position += POINTER_WORD_COUNT
            else:
                arguments.append(_load_word(builder, position))
                position += 1
        self.definition(builder, *arguments, **dict(self.options))
        return builder.format_function(SYMBOL_PLACEHOLDER, PARAMETERS)


@cache
def get_parameter_types(definition: KernelDefinition) -> dict[str, type]:
    """Return the type of each run-time parameter, in order."""
    _, *parameters = inspect.signature(definition, eval_str=True).parameters.values()
    return {each.name: each.annotation for each in parameters if each.kind != each.KEYWORD_ONLY}


def get_element_type(builder: Builder, kind: type[Pointer]) -> str:
    if issubclass(kind, OffsetPointer):
        return "i32"
    return builder.index_type if kind is IndexPointer else builder.float_type


def _load_word(builder: Builder, position: int) -> Index:
    address = builder.emit_value(f"getelementptr i64, ptr %arguments, i64 {position}")
    return builder.emit_index(f"load i64, ptr {address}")


def _load_pointer(builder: Builder, kind: type[Pointer], position: int) -> Pointer:
    slot, offset, length, length_per_image = (
        _load_word(builder, position + word) for word in range(POINTER_WORD_COUNT)
    )
    entry = builder.emit_value(f"getelementptr ptr, ptr %buffers, i64 {slot}")
    buffer = builder.emit_value(f"load ptr, ptr {entry}")
    address = builder.emit_value(f"getelementptr i8, ptr {buffer}, i64 {offset}")
    length += length_per_image * Index(builder, "%image_count")
    return kind(builder, address, get_element_type(builder, kind), address, length)
