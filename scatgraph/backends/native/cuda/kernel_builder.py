"""The GPU schedule of a kernel: threads share its tasks, with a barrier after each loop."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from scatgraph.backends.native.codegen.builder import Module
from scatgraph.backends.native.codegen.kernel_builder import KernelBuilder, Line, Pass
from scatgraph.backends.native.codegen.values import Complex, FloatPointer, Index, IndexLike, Vector
from scatgraph.backends.native.cuda.machine import MAX_REGISTER_SIZE, CudaMachine

# A warp holds runs of this many consecutive threads of a job, each run a 32-byte memory sector.
THREAD_RUN_LENGTH = 8


class BlockShape(NamedTuple):
    job_count: int
    threads_per_job: int

    @property
    def dimensions(self) -> tuple[int, int, int]:
        return THREAD_RUN_LENGTH, self.job_count, self.threads_per_job // THREAD_RUN_LENGTH


class CudaKernelBuilder(KernelBuilder):
    """Integer arguments are constants here. The function has `%job` and `%image_count`."""

    machine: CudaMachine
    index_type = "i32"

    def __init__(self, machine: CudaMachine, module: Module, block: BlockShape) -> None:
        super().__init__(machine, module)
        self.block = block

    def read_register(self, name: str, limit: int | None = None) -> Index:
        symbol = f"@llvm.nvvm.read.ptx.sreg.{name}"
        self.module.declare(symbol, f"declare i32 {symbol}()")
        bounds = f"range(i32 0, {limit})" if limit else ""
        return self.emit_index(f"call {bounds} i32 {symbol}()")

    @contextmanager
    def run_threads(self) -> Iterator[Index]:
        """Yield the index of this thread in its job, and then wait for the block."""
        run_length, _, run_count = self.block.dimensions
        yield self.read_register("tid.z", run_count) * run_length + self.read_register(
            "tid.x", run_length
        )
        symbol = "@llvm.nvvm.barrier.cta.sync.aligned.all"
        self.module.declare(symbol, f"declare void {symbol}(i32)")
        self.emit_statement(f"call void {symbol}(i32 0)")

    @contextmanager
    def parallel_loop(self, *counts: IndexLike, contiguous_axis: int = -1) -> Iterator[list[Index]]:
        task_count = math.prod(counts, start=self.make_index(1))
        with (
            self.run_threads() as thread,
            self.loop(task_count, thread, self.block.threads_per_job) as task,
        ):
            *inner_axes, outer_axis = dict.fromkeys(
                [contiguous_axis % len(counts), *reversed(range(len(counts)))]
            )
            indices = [task] * len(counts)
            for axis in inner_axes:
                indices[outer_axis], indices[axis] = divmod(indices[outer_axis], counts[axis])
            yield indices

    def run_passes(
        self, passes: Sequence[Pass], line_count: Index, size: int, work: FloatPointer
    ) -> None:
        if size <= MAX_REGISTER_SIZE:
            registers = self.allocate_private(2 * size * self.complex_size)
            with self.parallel_loop(line_count) as (position,):
                self.run_line(passes, position, size, registers, unroll=True)
            return
        # As many lines as fit in `work` go through each pass together.
        pitch, buffer_count = (size | 1) * self.complex_size, min(len(passes) - 1, 2)
        capacity = int(str(work.length)) // (buffer_count * pitch)
        group_size = math.ceil(int(str(line_count)) / math.ceil(int(str(line_count)) / capacity))
        with self.loop(line_count, step=group_size) as first_line:
            for index, (task_count, emit_task) in enumerate(passes):
                with (
                    self.parallel_loop(task_count, group_size) as (task, member),
                    self.branch((position := first_line + member) < line_count),
                ):
                    buffers = (
                        work + (member + parity % 2 * group_size) * pitch
                        for parity in (index - 1, index)
                    )
                    emit_task(Line(self, position, *buffers), task)

    @contextmanager
    def guard_store(self, base: FloatPointer, offset: Index) -> Iterator[FloatPointer]:
        with self.branch(offset >= 0):
            yield base + offset

    def count_active_lanes(self, units_per_image: Index) -> int:
        return 1

    def list_block_members(self, block: Index, block_size: int, block_count: Index) -> list[Index]:
        return [block + block_count * member for member in range(block_size)]

    def locate_line_entry(self, line: Line, slot: IndexLike, line_count: Index, size: int) -> Index:
        return line_count * slot + line.position

    def load_complex(self, pointer: FloatPointer) -> Complex:
        pair = self.load(pointer, 2, alignment=2)
        return Complex(self.shuffle(pair, pair, [0]), self.shuffle(pair, pair, [1]))

    load_complex_broadcast = load_complex

    def store_complex(self, pointer: FloatPointer, value: Complex) -> None:
        self.store(pointer, self.shuffle(value.real, value.imag, [0, 1]), alignment=2)

    def compute_modulus(self, value: Complex) -> Vector:
        """In float32, the approximate root is within two units in the last place."""
        flags = "afn" if self.machine.dtype == "float32" else ""
        return self.call_intrinsic("sqrt", value.compute_squared_modulus(), flags)
