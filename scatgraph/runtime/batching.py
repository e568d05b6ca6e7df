"""Runs a batch of any size in chunks, spread over the cores."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import joblib
import numpy as np

from scatgraph.arrays import Array
from scatgraph.backends.base import ChunkFunction, Executable, ExecutionProfile
from scatgraph.inputs.preprocessing import preprocess_chunk
from scatgraph.inputs.weighting import preprocess_weighted_chunk
from scatgraph.runtime.executable_cache import SizedExecutable
from scatgraph.spec import Spec
from scatgraph.steps.graph import IMAGE, WEIGHT

# Chunks run side by side only while their working memory stays within this.
_MEMORY_BUDGET = 4 << 30
# After more rounds of chunks than this, idle cores in the last hardly count.
_FEW_ROUNDS = 4
# Less work than this is finished before a waiting thread has joined it.
_MIN_SHARED_MICROSECONDS = 80
# Images are split into chunks of at least this many, which fill the vector lanes.
_MIN_SPLIT_SIZE = 32
# Native code defers signal handlers, so longer chunks never run on the calling thread.
_MAX_BLOCKING_MICROSECONDS = 200_000


class ChunkGroup(NamedTuple):
    """A range of images whose chunks have one size."""

    start: int
    stop: int
    chunk_size: int
    worker_count: int  # the number of concurrent chunks
    threads_per_chunk: int


def count_usable_cores() -> int:
    """Return the core count within the CPU affinity, the CPU quota and `OMP_NUM_THREADS`.

    joblib sets that variable to each worker's share of the cores.
    """
    return _compute_core_limit(os.process_cpu_count() or 1, os.environ.get("OMP_NUM_THREADS", ""))


@cache
def _compute_core_limit(affinity_count: int, openmp_setting: str) -> int:
    outermost = openmp_setting.partition(",")[0].strip()
    openmp_limit = int(outermost) if outermost.isdecimal() else 0
    return min(affinity_count, int(joblib.cpu_count()), openmp_limit or affinity_count)


def run_batch(
    sized: SizedExecutable, batch: Array, spec: Spec, thread_count: int, weight: Array | None = None
) -> dict[str, Array]:
    """Return the outputs of `batch`. `weight` is (N, 1, H, W), if `spec` takes one."""
    schedule = divide_batch(len(batch), sized.executable, thread_count)
    results: dict[str, Array] = {}
    if schedule[0].chunk_size < len(batch) or not len(batch):
        for name, shape in sized.output_shapes.items():
            results[name] = np.empty((len(batch), *shape), spec.dtype)

    def run_chunk(function: ChunkFunction, rows: slice) -> None:
        arguments = rows.start, spec.input, spec.dtype
        if weight is None:
            inputs = {IMAGE: preprocess_chunk(batch[rows], *arguments)}
        else:
            images, weights = preprocess_weighted_chunk(batch[rows], weight[rows], *arguments)
            inputs = {IMAGE: images, WEIGHT: weights}
        targets = {name: result[rows] for name, result in results.items()}
        for name, output in function(inputs, targets).items():
            if name not in targets:
                # A graph that only forwards its input must not return the caller's array.
                results[name] = output.copy() if np.may_share_memory(output, batch) else output
            elif output is not targets[name]:
                targets[name][...] = output

    if len(batch):  # GPU kernels and loops reject an empty batch
        run_chunks(sized.executable, schedule, run_chunk)
    return results


def divide_batch(image_count: int, executable: Executable, thread_count: int) -> list[ChunkGroup]:
    """Return the groups of a batch. Images that would leave most cores idle get their own."""
    profile = executable.profile
    if executable.shares_chunks:
        return _divide_for_sharing(image_count, profile, thread_count)
    whole = _divide_range(0, image_count, profile, thread_count)
    round_count, remainder = divmod(image_count, whole.worker_count)
    has_few_rounds = whole.chunk_size == 1 and round_count <= _FEW_ROUNDS
    if has_few_rounds and 0 < remainder <= whole.worker_count / 2:
        ranges = (0, image_count - remainder), (image_count - remainder, image_count)
        return [_divide_range(*bounds, profile, thread_count) for bounds in ranges]
    return [whole]


def run_chunks(
    executable: Executable,
    schedule: Sequence[ChunkGroup],
    run_chunk: Callable[[ChunkFunction, slice], None],
    waits_on_interrupt: bool = False,
) -> None:
    """Call `run_chunk` with the executable's function and the rows of each chunk of `schedule`."""
    profile = executable.profile
    for start, stop, size, worker_count, threads_per_chunk in schedule:
        is_long = profile.microseconds * size / profile.chunk > _MAX_BLOCKING_MICROSECONDS
        if is_long:  # opening its function takes long too
            _run_in_threads(partial(_prepare_function, executable), [threads_per_chunk], 1)
        with executable.open_function(threads_per_chunk) as function:
            if stop - start <= size and not is_long:
                run_chunk(function, slice(start, start + size))
                continue
            chunks = (slice(row, row + size) for row in range(start, max(stop, 1), size))
            _run_in_threads(partial(run_chunk, function), chunks, worker_count, waits_on_interrupt)


def _prepare_function(executable: Executable, thread_count: int) -> None:
    with executable.open_function(thread_count):
        pass  # the executable caches it


def _run_in_threads[T](
    function: Callable[[T], None],
    values: Iterable[T],
    worker_count: int,
    waits_on_interrupt: bool = False,
) -> None:
    """By default an interrupt returns at once, without waiting for the calls that have started."""
    pool, is_interrupted = ThreadPoolExecutor(worker_count), False
    try:
        list(pool.map(function, values))
    except KeyboardInterrupt, SystemExit:
        is_interrupted = True
        raise
    finally:
        pool.shutdown(wait=waits_on_interrupt or not is_interrupted, cancel_futures=True)


def _divide_for_sharing(
    image_count: int, profile: ExecutionProfile, thread_count: int
) -> list[ChunkGroup]:
    """Give each thread its own full chunks while those last. Threads share the remaining images."""
    worker_limit = max(1, min(thread_count, _MEMORY_BUDGET // profile.peak_bytes))
    remainder = image_count % (worker_limit * profile.chunk)
    start, groups = image_count - remainder, []
    if start:
        groups.append(
            ChunkGroup(0, start, profile.chunk, worker_limit, thread_count // worker_limit)
        )
    if remainder or not start:
        microseconds = profile.microseconds * remainder / profile.chunk
        thread_count = int(max(1, min(thread_count, microseconds / _MIN_SHARED_MICROSECONDS)))
        worker_count = max(1, min(worker_limit, thread_count, remainder // _MIN_SPLIT_SIZE))
        round_count = math.ceil(remainder / worker_count / profile.chunk) or 1
        size = math.ceil(remainder / worker_count / round_count) or 1
        groups.append(
            ChunkGroup(start, image_count, size, worker_count, thread_count // worker_count)
        )
    return groups


def _divide_range(
    start: int, stop: int, profile: ExecutionProfile, thread_count: int
) -> ChunkGroup:
    """One thread for each chunk is the fastest, so threads share a chunk only if there are few."""
    image_count = stop - start
    thread_count = profile.limit_threads(thread_count, image_count / profile.chunk)
    size = max(1, min(profile.chunk, math.ceil(image_count / thread_count)))
    memory_limit = _MEMORY_BUDGET // profile.peak_bytes
    worker_count = max(1, min(thread_count, math.ceil(image_count / size), memory_limit))
    if worker_count * 2 <= thread_count:
        return ChunkGroup(start, stop, size, 1, thread_count)
    return ChunkGroup(start, stop, size, worker_count, 1)
