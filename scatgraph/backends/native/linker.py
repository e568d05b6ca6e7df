"""Encodes a program as the integer code and constant bytes that the driver reads."""

from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Array
from scatgraph.backends.native.codegen.kernel import Kernel, get_parameter_types
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.native.codegen.values import (
    FloatPointer,
    IndexPointer,
)
from scatgraph.backends.native.kernels.driver import STATE_HEADER_SIZE
from scatgraph.backends.native.memory import plan_memory
from scatgraph.backends.native.program import Command, Program, Region, align_size

# The driver's `buffers` are these three, then the program's inputs, then its outputs.
CONSTANT_SLOT, ARENA_SLOT, SCRATCH_SLOT, FIRST_ARGUMENT_SLOT = range(4)
BYTE_ALIGNMENT = 64
# A thread claims at least this much work at a time, which bounds the cost of atomic operations.
_MIN_CLAIM_CYCLES = 30_000


class LinkedProgram(NamedTuple):
    """Everything that a run needs besides the kernels' object code. It holds no addresses."""

    code: Array  # int64
    constants: Array  # bytes, to be placed at a multiple of `BYTE_ALIGNMENT`
    kernels: list[Kernel]  # by the index that commands hold
    chunk_size: int  # the largest number of images in one run
    arena_bytes: int  # shared by the threads of a run
    scratch_bytes: int  # for each thread
    state_size: int  # int64 words, zeroed before each run


def link_program(program: Program, machine: Machine, chunk_size: int) -> LinkedProgram:
    return _Linker(program, machine, chunk_size).link()


class ConstantPool:
    """Packs tables into one block of bytes. It identifies them by `id`, so they must stay alive."""

    def __init__(self, float_dtype: str, index_dtype: str) -> None:
        self._dtypes: dict[type, str] = {FloatPointer: float_dtype, IndexPointer: index_dtype}
        self._content = bytearray()
        self._offsets: dict[tuple[int, type], int] = {}

    def add_table(self, table: Array, kind: type) -> int:
        """Return the byte offset of `table`, as elements for a pointer of type `kind`."""
        if (key := (id(table), kind)) not in self._offsets:
            self._offsets[key] = len(self._content)
            content = table.astype(self._dtypes.get(kind, "int32"), casting="same_kind").tobytes()
            self._content += content.ljust(align_size(len(content), BYTE_ALIGNMENT), b"\0")
        return self._offsets[key]

    def to_array(self) -> Array:
        return np.frombuffer(self._content, np.uint8)


class _Linker:
    def __init__(self, program: Program, machine: Machine, chunk_size: int) -> None:
        self._machine, self._chunk_size = machine, chunk_size
        self._memory = plan_memory(program.stages, {})
        self._slots = {
            buffer: slot
            for slot, buffer in enumerate((*program.inputs, *program.outputs), FIRST_ARGUMENT_SLOT)
        }
        self._kernels: dict[Kernel, int] = {}
        self._constants = ConstantPool(machine.dtype, "int64")
        # By identity; the program keeps the objects alive.
        self._positions: dict[int, int] = {}
        self._pointers: dict[tuple[int, type], tuple[int, ...]] = {}

    def link(self) -> LinkedProgram:
        dependencies, itemsize = self._memory.dependencies, self._machine.itemsize
        indices = {stage: index for index, stage in enumerate(dependencies)}
        code = [len(indices), *[0] * len(indices)]
        for stage, earlier in dependencies.items():
            positions = [self._encode_command(command, code) for command in stage.commands]
            code[1 + indices[stage]] = len(code)
            claim_size = max(1, round(_MIN_CLAIM_CYCLES / stage.job_cycles))
            code += stage.unit_count, claim_size, len(earlier), len(positions)
            code += [*sorted(map(indices.__getitem__, earlier)), *positions]
        return LinkedProgram(
            code=np.array(code, np.int64),
            constants=self._constants.to_array(),
            kernels=list(self._kernels),
            chunk_size=self._chunk_size,
            arena_bytes=self._memory.arena_size * self._chunk_size * itemsize,
            scratch_bytes=max(stage.scratch_size for stage in indices) * itemsize,
            state_size=STATE_HEADER_SIZE + 2 * len(indices),
        )

    def _encode_command(self, command: Command, code: list[int]) -> int:
        """Return the position of `command`, which is appended to `code` on its first use."""
        if (position := self._positions.setdefault(id(command), len(code))) < len(code):
            return position
        code.append(self._kernels.setdefault(command.kernel, len(self._kernels)))
        kinds = get_parameter_types(command.kernel.definition).values()
        for kind, value in zip(kinds, command.arguments.values(), strict=True):
            if isinstance(value, int):
                code.append(value)
                continue
            if (words := self._pointers.get(key := (id(value), kind))) is None:
                words = self._pointers[key] = self._encode_pointer(value, kind)
            code += words
        return position

    def _encode_pointer(self, value: Region | Array, kind: type) -> tuple[int, ...]:
        if not isinstance(value, Region):
            return CONSTANT_SLOT, self._constants.add_table(value, kind), value.size, 0
        buffer, offset = value
        itemsize = self._machine.itemsize
        if buffer.kind == "scratch":
            return (
                SCRATCH_SLOT,
                (buffer.scratch_offset + offset) * itemsize,
                buffer.size - offset,
                0,
            )
        start = self._memory.offsets.get(buffer, 0) * self._chunk_size
        return (
            self._slots.get(buffer, ARENA_SLOT),
            (start + offset) * itemsize,
            -offset,
            buffer.size,
        )
