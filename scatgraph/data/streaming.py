"""Runs a model on files in order, while threads decode the following files."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat, takewhile
from typing import NamedTuple

from scatgraph.arrays import Array
from scatgraph.inputs.batch_reader import (
    Batch,
    FileRange,
    ImageSpan,
    list_image_names,
    merge_batches,
    read_file_ranges,
)
from scatgraph.inputs.preprocessing import BadImageError
from scatgraph.runtime.batching import count_usable_cores
from scatgraph.runtime.compiled_model import CompiledModel

# Small files are read in groups, to amortize the cost of scheduling a task.
_MAX_GROUP_FILES = 128
_MAX_GROUP_BYTES = 1 << 19
_MAX_DECODER_THREADS = 8


class OutputBatch(NamedTuple):
    """The output rows of a batch, and the images that they belong to."""

    spans: list[ImageSpan]
    outputs: dict[str, Array]

    @property
    def row_count(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    @property
    def completed_file_count(self) -> int:
        return sum(span.ends_file for span in self.spans)


def compute_rows_locally(
    model: CompiledModel, file_ranges: Iterable[FileRange]
) -> Generator[OutputBatch]:
    """Yield the outputs of `model` for `file_ranges`, computed in this process."""
    threads = model.threads or count_usable_cores()
    spec = model.spec
    readers = (
        read_file_ranges(group, spec.input, dtype=spec.dtype)
        for group in group_file_ranges(file_ranges)
    )
    for batch in merge_batches(
        _prefetch_batches(readers, min(threads, _MAX_DECODER_THREADS)), threads
    ):
        yield from compute_batch(model, batch)


def compute_batch(model: CompiledModel, batch: Batch) -> Iterator[OutputBatch]:
    """Yield the outputs for `batch`. On an invalid image, yield the preceding rows, then raise."""
    try:
        yield OutputBatch(batch.spans, model.compute_outputs(batch.images))
    except BadImageError as error:
        if not len(batch.images):
            raise error.with_source_name([batch.spans[0].file.name]) from None
        if error.index:
            yield from compute_batch(model, batch.take_first(error.index))
        raise error.with_source_name(list_image_names(batch.spans)) from None


def group_file_ranges(file_ranges: Iterable[FileRange]) -> Iterator[list[FileRange]]:
    group: list[FileRange] = []
    group_bytes = 0
    for file_range in file_ranges:
        group.append(file_range)
        group_bytes += file_range.file.size
        if len(group) == _MAX_GROUP_FILES or group_bytes >= _MAX_GROUP_BYTES:
            yield group
            group, group_bytes = [], 0
    if group:
        yield group


def prefetch[T](items: Iterable[T], get_buffer_size: Callable[[], int]) -> Iterator[T]:
    """Yield `items`, consuming `get_buffer_size()` items ahead of the caller."""
    buffer: deque[T] = deque()
    for item in items:
        buffer.append(item)
        while len(buffer) > get_buffer_size():
            yield buffer.popleft()
    while buffer:
        yield buffer.popleft()


def _prefetch_batches(readers: Iterable[Iterator[Batch]], threads: int) -> Iterator[Batch]:
    """Yield the batches of `readers`, decoding ahead on `threads` threads.

    The first batch of each of the next few readers is prefetched, as is the current reader's next.
    """
    pool = ThreadPoolExecutor(threads)
    serial_pool = ThreadPoolExecutor(1)  # a generator can run on only one thread at a time

    def read_first_batch(reader: Iterator[Batch]) -> tuple[Batch | None, Iterator[Batch]]:
        return next(reader, None), reader

    try:
        for first_batch, reader in pool.map(
            read_first_batch, readers, buffersize=max(8, 2 * threads)
        ):
            remaining_batches = serial_pool.map(next, repeat(reader), repeat(None), buffersize=1)
            yield from filter(None, takewhile(bool, chain([first_batch], remaining_batches)))
    finally:
        for executor in (pool, serial_pool):
            executor.shutdown(wait=False, cancel_futures=True)
