"""The native program: stages of jobs, in which each job runs a sequence of kernel calls."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from scatgraph.arrays import Array
from scatgraph.backends.native.codegen.kernel import Kernel, KernelDefinition, get_parameter_types

# Buffers start at multiples of this many elements, so that no vector straddles two cache lines.
ALIGNMENT = 16

type Argument = int | Region | Array  # an array is a constant table


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array of floats. Scratch memory belongs to one job, and the other kinds to one image."""

    kind: Literal["input", "output", "intermediate", "scratch"]
    size: int
    name: str = ""  # of an input or output
    scratch_offset: int = 0


class Region(NamedTuple):
    """A position in a buffer."""

    buffer: Buffer
    offset: int = 0

    def shift(self, offset: int) -> Region:
        return Region(self.buffer, self.offset + offset)

    def take(self, size: int) -> Region:
        """Return the start of a scratch buffer, as a buffer of `size` elements."""
        return Region(replace(self.buffer, size=size))


class Command(NamedTuple):
    kernel: Kernel
    arguments: dict[str, Argument]  # in the order of the kernel's parameters


def call_kernel(definition: KernelDefinition, **arguments: Any) -> Command:
    """Return a call. Those of `arguments` that `definition` takes by keyword only specialise it."""
    values = {name: arguments.pop(name) for name in get_parameter_types(definition)}
    return Command(Kernel(definition, tuple(arguments.items())), values)


@dataclass(eq=False)
class Stage:
    """Each job runs `commands` on `lane_count` units. Jobs are independent of one another.

    A kernel writes outside scratch memory only through its parameter `target`.
    """

    description: str
    unit_count: int  # for each image
    job_cycles: float  # an estimate
    job_operations: float  # vector additions and multiply-adds
    task_count: int  # the typical number of tasks in one of a job's parallel loops
    commands: list[Command] = field(default_factory=list)
    scratch_buffers: list[Buffer] = field(default_factory=list)
    scratch_size: int = 0

    def allocate_scratch(self, size: int) -> Region:
        buffer = Buffer("scratch", size, scratch_offset=self.scratch_size)
        self.scratch_buffers.append(buffer)
        self.scratch_size += align_size(size)
        return Region(buffer)

    def add_call(self, definition: KernelDefinition, **arguments: Any) -> None:
        self.commands.append(call_kernel(definition, **arguments))

    @cached_property
    def accesses(self) -> dict[Buffer, bool]:
        """For each buffer outside scratch memory, whether the finished stage writes it."""
        return {
            value.buffer: name == "target"
            for command in self.commands
            for name, value in command.arguments.items()
            if isinstance(value, Region) and value.buffer.kind != "scratch"
        }


class Program(NamedTuple):
    inputs: list[Buffer]
    outputs: list[Buffer]
    stages: list[Stage]  # each after those that write what it reads


def align_size(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def format_program(program: Program) -> str:
    names: dict[Buffer, str] = {
        buffer: buffer.name for buffer in (*program.inputs, *program.outputs)
    }

    def format_argument(value: Argument) -> str:
        if isinstance(value, np.ndarray):
            return f"table[{value.size}]"
        if not isinstance(value, Region):
            return str(value)
        if value.buffer.kind == "scratch":
            return f"scratch+{value.buffer.scratch_offset + value.offset}"
        return f"{names.setdefault(value.buffer, f'%{len(names)}')}+{value.offset}"

    lines = []
    for stage in program.stages:
        lines.append(f"stage {stage.description}: {stage.unit_count} units an image")
        for kernel, arguments in stage.commands:
            lines.append(f"  {kernel}({', '.join(map(format_argument, arguments.values()))})")
    return "\n".join(lines)
