"""Runs a model on files with the workers of a Dask cluster, and collects the rows in order."""

import itertools
import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from scatgraph.dask import load_worker_model, serialize_model
from scatgraph.data.streaming import OutputBatch, compute_batch, group_file_ranges, prefetch
from scatgraph.errors import InputError, ScatgraphError
from scatgraph.extras import import_extra
from scatgraph.inputs.array_reader import open_stack
from scatgraph.inputs.batch_reader import Batch, FileRange, compute_batch_size, read_file_ranges
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.spec import Input, Spec

_CONNECT_TIMEOUT_SECONDS = 5
_log = logging.getLogger(__name__)


def compute_rows_on_cluster(
    model: CompiledModel, file_ranges: Iterable[FileRange], address: str
) -> Generator[OutputBatch]:
    """Yield the outputs for `file_ranges`, computed by the scheduler at `address`."""
    distributed = import_extra("distributed")
    with _connect_client(address) as client:
        try:
            if not client.nthreads():
                _log.warning("waiting for a worker to join the cluster")
            # Dask recomputes a task's result after a worker fails, but loses scattered data.
            serialized_model = client.submit(bytes, serialize_model(model), pure=False)
            futures = (
                client.submit(_run_task, serialized_model, task, pure=False)
                for task in _create_tasks(file_ranges, model.spec)
            )
            for future in prefetch(futures, lambda: 4 + 2 * sum(client.nthreads().values())):
                rows, error = future.result()
                yield from rows
                if error:
                    raise error
        except ScatgraphError:
            raise
        except (CancelledError, distributed.KilledWorker, ImportError, OSError) as error:
            raise ScatgraphError(f"the cluster at {address} failed: {error}") from None


def _connect_client(address: str) -> Any:
    distributed = import_extra("distributed")
    try:
        return distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ScatgraphError(f"cannot reach a Dask scheduler at {address}: {error}") from None


def _create_tasks(file_ranges: Iterable[FileRange], spec: Spec) -> Iterator[_Task]:
    """Yield the tasks for `file_ranges`. Workers read their own files, except .npz archives.

    An archive's checksum and compression span the whole array, so the client reads it in order.
    """
    try:
        for is_archive, adjacent_ranges in itertools.groupby(file_ranges, _is_archive):
            if is_archive:
                batches = read_file_ranges(adjacent_ranges, spec.input, dtype=spec.dtype)
                yield from (_Task(batch=batch) for batch in batches)
            else:
                yield from map(_Task, group_file_ranges(_split_stacks(adjacent_ranges, spec.input)))
    except InputError as error:
        yield _Task(error=error)  # reported in order, after the rows of the earlier tasks


def _is_archive(file_range: FileRange) -> bool:
    return Path(file_range.file.name).suffix.lower() == ".npz"


def _split_stacks(file_ranges: Iterable[FileRange], expected: Input) -> Iterator[FileRange]:
    """Split .npy stacks into ranges of one batch, so that several workers can process a stack."""
    for file_range in file_ranges:
        yield from _split_stack(file_range, expected) or [file_range]


def _split_stack(file_range: FileRange, expected: Input) -> list[FileRange]:
    path = Path(file_range.file.name)
    if path.suffix.lower() != ".npy":
        return []
    try:
        with open_stack(path, expected) as stack:
            image_count, batch_size = stack.shape[0], compute_batch_size(stack.shape)
    except Exception:  # the worker that reads the file reports the error, in input order
        return []
    starts = range(file_range.start, image_count, batch_size)
    return [
        FileRange(file_range.file, start, min(start + batch_size, image_count)) for start in starts
    ]


class _Task:
    """A worker's input. It is a plain class, since Dask traverses tuples and dataclasses."""

    def __init__(
        self,
        file_ranges: Sequence[FileRange] = (),
        batch: Batch | None = None,
        error: InputError | None = None,
    ) -> None:
        self.root, self.file_ranges, self.batch, self.error = Path.cwd(), file_ranges, batch, error


def _run_task(serialized_model: bytes, task: _Task) -> tuple[list[OutputBatch], InputError | None]:
    """Run `task` on a worker. Return any input error, since raising it would lose earlier rows."""
    model = load_worker_model(serialized_model)
    rows: list[OutputBatch] = []
    batches = read_file_ranges(task.file_ranges, model.spec.input, task.root, model.spec.dtype)
    try:
        for batch in [task.batch] if task.batch else batches:
            rows.extend(compute_batch(model, batch))
    except InputError as error:
        return rows, error
    return rows, task.error
