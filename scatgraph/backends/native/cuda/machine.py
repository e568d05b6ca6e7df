"""The GPU that kernels are generated for."""

from dataclasses import dataclass

import numpy as np

from scatgraph.arrays import Array
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.steps.graph import DType

# The driver compiles PTX for this architecture to any later one.
_MAX_COMPUTE_CAPABILITY = 90
# One thread transforms a line of up to this many points in its registers.
MAX_REGISTER_SIZE = 32
# Estimates, not measurements: fractions of the shared memory, and a job's relative time at each.
_SLOWDOWNS = (0.2, 0.4, 0.8, 0.9), (1, 1.1, 1.4, 3)
_CHUNK_SAMPLES = 1 << 23
_MAX_WORK_POINTS = 4096
# Work memory holds at least this many lines, so that the tasks of a pass fill several warps.
_MIN_WORK_LINES = 8


@dataclass(frozen=True)
class CudaMachine(Machine):
    """Several threads share each job, which is one unit of work. Scratch is shared memory."""

    shared_bytes: int = 0  # the most that one block may use
    device_index: int = 0

    @staticmethod
    def create(
        compute_capability: int, shared_bytes: int, dtype: DType, device_index: int = 0
    ) -> CudaMachine:
        architecture = f"sm_{min(compute_capability, _MAX_COMPUTE_CAPABILITY)}"
        itemsize = np.dtype(dtype).itemsize
        return CudaMachine(
            "nvptx64-nvidia-cuda",
            architecture,
            "",
            itemsize,
            dtype,
            False,
            shared_bytes,
            device_index,
        )

    @property
    def run_widths(self) -> tuple[int, ...]:
        return (1,)

    @property
    def partial_sum_count(self) -> int:
        return 64

    @property
    def line_block_sizes(self) -> tuple[int, ...]:
        return (4,)

    def estimate_slowdown(self, working_bytes: int) -> float:
        """Fewer blocks share a multiprocessor as they grow, and then scratch spills to DRAM."""
        return float(np.interp(working_bytes / self.shared_bytes, *_SLOWDOWNS))

    def choose_chunk_size(self, sample_count: int) -> int:
        return max(1, _CHUNK_SAMPLES // sample_count)

    def count_work_points(self, row_count: int, column_count: int, is_minimal: bool = False) -> int:
        if (size := max(row_count, column_count)) <= MAX_REGISTER_SIZE:
            return 1
        whole_tile = min((row_count + 1) * (column_count + 1), _MAX_WORK_POINTS)
        return max(2 * _MIN_WORK_LINES * (size + 1), 0 if is_minimal else whole_tile)

    def arrange_line_table(self, table: Array) -> Array:
        """Adjacent threads take adjacent lines, so this order coalesces their loads."""
        return table.swapaxes(0, 1)
