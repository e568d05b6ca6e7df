"""Turns a program into one GPU function for each stage, which calls its kernels in order."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from scatgraph.backends.native.codegen.builder import Module
from scatgraph.backends.native.codegen.kernel import (
    SYMBOL_PLACEHOLDER,
    Kernel,
    get_element_type,
    get_parameter_types,
)
from scatgraph.backends.native.codegen.values import Index, IndexLike, Pointer, SlotPointer
from scatgraph.backends.native.cuda.kernel_builder import BlockShape, CudaKernelBuilder
from scatgraph.backends.native.cuda.layout import StageLayout, lay_out_stage
from scatgraph.backends.native.cuda.machine import CudaMachine
from scatgraph.backends.native.linker import ConstantPool
from scatgraph.backends.native.memory import plan_memory
from scatgraph.backends.native.program import Argument, Command, Program, Region, Stage

GLOBAL_POINTER, SHARED_POINTER = "ptr addrspace(1)", "ptr addrspace(3)"
_CONTEXT_PARAMETERS = "i32 %job, i32 %image_count, ptr %status"


class StageFunction(NamedTuple):
    """Its parameters are the constants, the arena, each input, each output and the image count."""

    module_text: str
    unit_count: int  # for each image
    block: BlockShape
    shared_bytes: int
    dependencies: list[int]

    def count_blocks(self, image_count: int) -> int:
        return -(-self.unit_count * image_count // self.block.job_count)


class _PointerArgument(NamedTuple):
    type: str
    address: str
    length: IndexLike


class _PointerParameter(NamedTuple):
    type: str
    length: IndexLike | None  # if it is a constant
    is_table: bool


class CudaLinker:
    builder_type = CudaKernelBuilder

    def __init__(self, program: Program, machine: CudaMachine) -> None:
        self.machine, self.constants = machine, ConstantPool(machine.dtype, "int32")
        self._layouts = {stage: lay_out_stage(stage, machine) for stage in program.stages}
        spills = {stage: layout.spill for stage, layout in self._layouts.items() if layout.spill}
        self._memory = plan_memory(program.stages, spills)
        self._arguments = {
            buffer: f"%argument{index}"
            for index, buffer in enumerate((*program.inputs, *program.outputs))
        }
        self.arena_size = self._memory.arena_size  # for each image
        self.largest_buffer_size = max(
            buffer.size for buffer in (*self._arguments, *self._memory.offsets)
        )

    def link(self) -> list[StageFunction]:
        """Return the functions in an order of execution, and fill `constants`."""
        indices = {stage: index for index, stage in enumerate(self._memory.dependencies)}
        return [
            StageFunction(
                self._generate_stage(stage, layout),
                stage.unit_count,
                layout.block,
                layout.shared_size * layout.block.job_count * self.machine.itemsize,
                sorted(map(indices.__getitem__, dependencies)),
            )
            for stage, dependencies in self._memory.dependencies.items()
            for layout in [self._layouts[stage]]
        ]

    @property
    def parameters(self) -> str:
        pointers = (
            f"{GLOBAL_POINTER} {name}"
            for name in ("%constants", "%arena", *self._arguments.values())
        )
        return f"{', '.join(pointers)}, i32 %image_count"

    def define_entry(self, builder: CudaKernelBuilder, layout: StageLayout) -> None:
        """Define the launched function, in which each thread calls `@run_job`."""
        job_count, thread_count = layout.block
        member = builder.read_register("tid.y", job_count)
        block = builder.read_register("ctaid.x")
        builder.module.declare(
            "@shared", "@shared = external addrspace(3) global [0 x i8], align 16"
        )
        builder.emit_statement(
            f"call void @run_job({self.parameters}, i32 {block}, i32 {member},"
            f" {SHARED_POINTER} @shared, ptr null)"
        )
        attributes = f'"nvvm.maxntid"="{job_count * thread_count}"'
        attributes += f' "nvvm.minctasm"="{layout.resident_block_count}"'
        builder.define_function(
            f"ptx_kernel void @{SYMBOL_PLACEHOLDER}({self.parameters}) {attributes}"
        )

    def _generate_stage(self, stage: Stage, layout: StageLayout) -> str:
        module = Module()
        builder = self.builder_type(self.machine, module, layout.block)
        member, image_count = Index(builder, "%member"), Index(builder, "%image_count")
        job = (Index(builder, "%block") * layout.block.job_count + member).clamp_above(
            image_count * stage.unit_count - 1
        )
        functions: dict[Hashable, str] = {}
        for command in stage.commands:
            pointers, parameters = self._bind_arguments(builder, command, layout, job)
            if (key := (command.kernel, *parameters)) not in functions:
                functions[key] = f"@{command.kernel.definition.__name__}{len(functions)}"
                self._define_kernel(
                    module, layout.block, functions[key], command.kernel, parameters
                )
            arguments = "".join(
                f", {kind} {address}, i32 {length}" for kind, address, length in pointers
            )
            builder.emit_statement(
                f"call void {functions[key]}(i32 {job}, i32 %image_count, ptr %status{arguments})"
            )
        builder.define_function(
            f"internal void @run_job({self.parameters}, i32 %block, i32 %member,"
            f" {SHARED_POINTER} %shared, ptr %status) alwaysinline"
        )
        self.define_entry(self.builder_type(self.machine, module, layout.block), layout)
        return str(module)

    def _bind_arguments(
        self, builder: CudaKernelBuilder, command: Command, layout: StageLayout, job: Index
    ) -> tuple[list[_PointerArgument], list[Hashable]]:
        """Return the run-time arguments, and what the kernel is specialised on."""
        pointers: list[_PointerArgument] = []
        parameters: list[Hashable] = []
        for name, kind in get_parameter_types(command.kernel.definition).items():
            value = command.arguments[name]
            if isinstance(value, int):
                parameters.append(value)
            elif kind is SlotPointer:
                parameters.append(tuple(np.asarray(value).ravel().tolist()))
            else:
                pointers.append(pointer := self._locate(builder, value, kind, layout, job))
                length = pointer.length if name == "work" else None  # it sets the line groups
                parameters.append(
                    _PointerParameter(pointer.type, length, not isinstance(value, Region))
                )
        return pointers, parameters

    def _locate(
        self,
        builder: CudaKernelBuilder,
        value: Argument,
        kind: type,
        layout: StageLayout,
        job: Index,
    ) -> _PointerArgument:
        def advance(
            address: str, count: IndexLike, step: int, pointer_type: str = GLOBAL_POINTER
        ) -> str:
            operands = f"{pointer_type} {address}, i32 {count}"
            return builder.emit_value(f"getelementptr [{step} x {builder.float_type}], {operands}")

        if not isinstance(value, Region):
            offset = self.constants.add_table(np.asarray(value), kind) // self.machine.itemsize
            return _PointerArgument(
                GLOBAL_POINTER, advance("%constants", offset, 1), np.size(value)
            )
        (buffer, offset), image_count = value, Index(builder, "%image_count")
        if buffer.kind != "scratch":
            start = self._arguments.get(buffer) or advance(
                "%arena", image_count, self._memory.offsets[buffer]
            )
            return _PointerArgument(
                GLOBAL_POINTER, advance(start, offset, 1), image_count * buffer.size - offset
            )
        if (shared_offset := layout.shared_offsets.get(buffer.scratch_offset)) is not None:
            start = advance(
                "%shared", Index(builder, "%member"), layout.shared_size, SHARED_POINTER
            )
            address = advance(start, shared_offset + offset, 1, SHARED_POINTER)
            return _PointerArgument(SHARED_POINTER, address, buffer.size - offset)
        assert layout.spill
        start = advance("%arena", image_count, self._memory.offsets[layout.spill])
        start = advance(start, job, layout.spill_size)
        address = advance(start, layout.spill_offsets[buffer.scratch_offset] + offset, 1)
        return _PointerArgument(GLOBAL_POINTER, address, buffer.size - offset)

    def _define_kernel(
        self,
        module: Module,
        block: BlockShape,
        name: str,
        kernel: Kernel,
        parameters: list[Hashable],
    ) -> None:
        builder, declarations = (
            self.builder_type(self.machine, module, block),
            [_CONTEXT_PARAMETERS],
        )
        arguments: list[Index | Pointer] = []
        for (label, kind), parameter in zip(
            get_parameter_types(kernel.definition).items(), parameters, strict=True
        ):
            if isinstance(parameter, _PointerParameter):
                declarations.append(f"{parameter.type} %{label}, i32 %{label}.length")
                address = builder.emit_value(f"addrspacecast {parameter.type} %{label} to ptr")
                length = parameter.length or Index(builder, f"%{label}.length")
                arguments.append(
                    kind(
                        builder,
                        address,
                        get_element_type(builder, kind),
                        address,
                        length,
                        parameter.is_table,
                    )
                )
            elif isinstance(parameter, tuple):
                address = builder.add_constant_array("i32", parameter)
                arguments.append(kind(builder, address, "i32", address, len(parameter), True))
            else:
                arguments.append(Index(builder, str(parameter)))
        kernel.definition(builder, *arguments, **dict(kernel.options))
        builder.define_function(
            f"internal void {name}({', '.join(declarations)}) noinline convergent"
        )
