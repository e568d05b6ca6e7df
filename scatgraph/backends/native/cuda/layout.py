"""Chooses a stage's thread block, and which of its scratch buffers are in shared memory."""

import math
from typing import NamedTuple

from scatgraph.backends.native.cuda.kernel_builder import THREAD_RUN_LENGTH, BlockShape
from scatgraph.backends.native.cuda.machine import CudaMachine
from scatgraph.backends.native.program import ALIGNMENT, Buffer, Stage, align_size

_MIN_BLOCK_THREADS, _MAX_BLOCK_THREADS, _WARP_SIZE = 128, 512, 32
# Each thread keeps 64 registers if this many share a multiprocessor.
_RESIDENT_THREADS = 1024


class StageLayout(NamedTuple):
    """Offsets count elements from the start of a job's memory, by a buffer's `scratch_offset`."""

    block: BlockShape
    shared_offsets: dict[int, int]
    shared_size: int  # for each job
    spill_offsets: dict[int, int]
    spill_size: int
    spill: Buffer | None  # the global memory of all units of an image
    resident_block_count: int


def lay_out_stage(stage: Stage, machine: CudaMachine) -> StageLayout:
    """The smallest buffers go to shared memory first, since they have the most reuse."""
    capacity = machine.shared_bytes // machine.itemsize - ALIGNMENT
    shared_offsets, spill_offsets, shared_size, spill_size = {}, {}, 0, 0
    for buffer in sorted(stage.scratch_buffers, key=lambda each: each.size):
        if shared_size + (size := align_size(buffer.size)) <= capacity:
            shared_offsets[buffer.scratch_offset], shared_size = shared_size, shared_size + size
        else:
            spill_offsets[buffer.scratch_offset], spill_size = spill_size, spill_size + size
    shared_size |= ALIGNMENT  # adjacent jobs start half of the banks apart

    round_count = math.ceil(stage.task_count / _MAX_BLOCK_THREADS) or 1
    thread_count = align_size(math.ceil(stage.task_count / round_count) or 1, THREAD_RUN_LENGTH)
    job_limit = machine.shared_bytes // machine.itemsize // shared_size
    # The last block repeats a job, and the repeats would race for spilled scratch.
    job_count = 1 if spill_size else min(math.ceil(_MIN_BLOCK_THREADS / thread_count), job_limit)
    if job_count == 1:
        thread_count = align_size(thread_count, _WARP_SIZE)
    return StageLayout(
        BlockShape(job_count, thread_count),
        shared_offsets,
        shared_size,
        spill_offsets,
        spill_size,
        Buffer("intermediate", spill_size * stage.unit_count) if spill_size else None,
        max(1, min(job_limit // job_count, _RESIDENT_THREADS // (job_count * thread_count))),
    )
