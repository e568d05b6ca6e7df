"""What a kernel says about its parallelism, and the schedule that a CPU gives it.

A kernel runs one *job*: `lane_count` consecutive units of work, out of those of all images. It
describes independent *tasks*. A CPU runs them in order, and a GPU spreads them over threads.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from typing import NamedTuple

from scatgraph.backends.native.codegen.builder import Builder
from scatgraph.backends.native.codegen.values import Complex, FloatPointer, Index, IndexLike


class Line(NamedTuple):
    """One line of a tile, during a pass. Each pass reads the work that the one before wrote."""

    builder: KernelBuilder
    position: Index
    source_work: FloatPointer
    target_work: FloatPointer

    def load_work(self, slot: IndexLike) -> Complex:
        return self.builder.load_complex(self.source_work + slot * self.builder.complex_size)

    def store_work(self, slot: IndexLike, value: Complex) -> None:
        self.builder.store_complex(self.target_work + slot * self.builder.complex_size, value)


class Pass(NamedTuple):
    task_count: IndexLike  # for each line
    emit_task: Callable[[Line, IndexLike], None]


class KernelBuilder(Builder, ABC):
    @property
    def complex_size(self) -> int:
        return 2 * self.lane_count

    @property
    def job(self) -> Index:
        return Index(self, "%job")

    def locate_unit(self, lane: IndexLike, units_per_image: Index) -> tuple[Index, Index]:
        """Return the image of a lane's unit, and the unit's index in that image.

        Lanes past the last unit repeat it.
        """
        unit = self.job * self.lane_count + lane
        last_unit = units_per_image * Index(self, "%image_count") - 1
        return divmod(unit.clamp_above(last_unit), units_per_image)

    def locate_run(self, index: Index, length: Index, width: int) -> Index:
        """Return the start of a run. The last overlaps the one before, so that none is partial."""
        return index if width == 1 else (index * width).clamp_above(length - width)

    @contextmanager
    def parallel_loop_over_runs(self, length: Index, width: int) -> Iterator[Index]:
        with self.parallel_loop(length.divide_up(width)) as (index,):
            yield self.locate_run(index, length, width)

    @abstractmethod
    def parallel_loop(
        self, *counts: IndexLike, contiguous_axis: int = -1
    ) -> AbstractContextManager[list[Index]]:
        """Yield the indices of each task. Code after the loop sees what all tasks stored.

        Tasks that are adjacent along `contiguous_axis` access adjacent memory.
        """

    @abstractmethod
    def run_passes(
        self, passes: Sequence[Pass], line_count: Index, size: int, work: FloatPointer
    ) -> None:
        """Run `passes` in order on each line. `work` holds two lines of `size`, or more."""

    @abstractmethod
    def guard_store(
        self, base: FloatPointer, offset: Index
    ) -> AbstractContextManager[FloatPointer]:
        """Yield `base + offset` to store to. If `offset` is negative, the store has no effect."""

    @abstractmethod
    def count_active_lanes(self, units_per_image: Index) -> IndexLike: ...

    @abstractmethod
    def list_block_members(self, block: Index, block_size: int, block_count: Index) -> list[Index]:
        """Return the indices that one of `block_count` tasks takes. Some may be out of range."""

    @abstractmethod
    def locate_line_entry(self, line: Line, slot: IndexLike, line_count: Index, size: int) -> Index:
        """Return the index of an entry of a table that `Machine.arrange_line_table` gave."""

    def run_line(
        self, passes: Sequence[Pass], position: Index, size: int, work: FloatPointer, unroll: bool
    ) -> None:
        """Run all tasks of one line in order, on one thread."""
        buffers = work, work + size * self.complex_size
        for index, (task_count, emit_task) in enumerate(passes):
            line = Line(self, position, buffers[(index - 1) % 2], buffers[index % 2])
            if task_count == 1:
                emit_task(line, 0)
                continue
            with self.loop(task_count, unroll=unroll) as task:
                emit_task(line, task)


class CpuKernelBuilder(KernelBuilder):
    @contextmanager
    def parallel_loop(self, *counts: IndexLike, contiguous_axis: int = -1) -> Iterator[list[Index]]:
        with ExitStack() as stack:
            yield [stack.enter_context(self.loop(count)) for count in counts]

    def run_passes(
        self, passes: Sequence[Pass], line_count: Index, size: int, work: FloatPointer
    ) -> None:
        with self.loop(line_count) as position:
            self.run_line(passes, position, size, work, unroll=False)

    @contextmanager
    def guard_store(self, base: FloatPointer, offset: Index) -> Iterator[FloatPointer]:
        """A branch would split a codelet's basic block, and spill its registers."""
        yield (base + offset).replace_unless(offset >= 0, self._sink)

    @cached_property
    def _sink(self) -> FloatPointer:
        return self.allocate_private(self.complex_size)

    def count_active_lanes(self, units_per_image: Index) -> Index:
        unit_count = units_per_image * Index(self, "%image_count")
        return (unit_count - self.job * self.lane_count).clamp_above(self.lane_count)

    def list_block_members(self, block: Index, block_size: int, block_count: Index) -> list[Index]:
        return [block * block_size + member for member in range(block_size)]

    def locate_line_entry(self, line: Line, slot: IndexLike, line_count: Index, size: int) -> Index:
        return line.position * size + slot
