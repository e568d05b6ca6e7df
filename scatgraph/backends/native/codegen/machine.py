"""The processor that kernels are generated for."""

import math
import os
from dataclasses import dataclass
from functools import cache

from llvmlite import binding as llvm

from scatgraph.arrays import Array
from scatgraph.errors import ScatgraphError
from scatgraph.steps.graph import DType

# A chunk has about this many input samples for each lane, and at most this many images for each.
_CHUNK_SAMPLES_PER_LANE, _MAX_IMAGES_PER_LANE = 8192, 8
_CACHE_BYTES = 400 << 10
# The slowdown for each doubling of a job's working set past the cache.
_CACHE_MISS_PENALTY = 0.12


@dataclass(frozen=True)
class Machine:
    """A CPU. One thread runs each job, and a vector's lanes hold different units of work."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    dtype: DType
    checks_bounds: bool = False

    @property
    def itemsize(self) -> int:
        return 8 if self.dtype == "float64" else 4

    @property
    def lane_count(self) -> int:
        return self.vector_bytes // self.itemsize

    @property
    def run_widths(self) -> tuple[int, ...]:
        """The numbers of adjacent elements of a planar row that one task may take, in order."""
        return 4 * self.lane_count, self.lane_count, 1

    @property
    def partial_sum_count(self) -> int:
        """The number of tasks that share one sum."""
        return 1

    @property
    def line_block_sizes(self) -> tuple[int, ...]:
        """The numbers of independent sums that one task may accumulate at once."""
        return 1, 4, 7, 8

    def estimate_slowdown(self, working_bytes: int) -> float:
        """Return the relative time of a job with this working set."""
        return 1 + _CACHE_MISS_PENALTY * min(math.log2(max(working_bytes / _CACHE_BYTES, 1)), 8)

    def choose_chunk_size(self, sample_count: int) -> int:
        """Return the number of images of `sample_count` samples that one run takes at most."""
        doublings = round(math.log2(_CHUNK_SAMPLES_PER_LANE * self.lane_count / sample_count))
        return min(1 << max(doublings, 0), _MAX_IMAGES_PER_LANE * self.lane_count)

    def count_work_points(self, row_count: int, column_count: int, is_minimal: bool = False) -> int:
        """Return the complex points of work memory for the FFTs along both axes of a tile."""
        return 2 * max(row_count, column_count)

    def arrange_line_table(self, table: Array) -> Array:
        """Return a table of (line, slot, ...) in the order that `locate_line_entry` assumes."""
        return table


def get_host_machine(dtype: DType) -> Machine:
    """Return this processor. Two environment variables select the variants that tests need."""
    triple, cpu, features = _detect_host()
    default_bits = 512 if "+avx512f" in features else 256 if "+avx," in features else 128
    vector_bits = os.environ.get("SCATGRAPH_VECTOR_BITS") or str(default_bits)
    if vector_bits not in ("128", "256", "512"):
        raise ScatgraphError(f"SCATGRAPH_VECTOR_BITS must be 128, 256 or 512, not {vector_bits!r}")
    checks_bounds = os.environ.get("SCATGRAPH_CHECK_BOUNDS") == "1"
    return Machine(triple, cpu, features, int(vector_bits) // 8, dtype, checks_bounds)


@cache
def _detect_host() -> tuple[str, str, str]:
    return (
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )
