"""Reads files as batches of images, with the source of each image."""

import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Array
from scatgraph.errors import InputError
from scatgraph.files import split_array_names
from scatgraph.inputs.array_reader import STACK_SUFFIXES, open_stack
from scatgraph.inputs.image_decoder import decode_image_file
from scatgraph.inputs.preprocessing import as_batch
from scatgraph.spec import Input

# A batch holds about this many samples, so that memory does not grow with the number of images.
_BATCH_SAMPLES = 1 << 20


class InputFile(NamedTuple):
    """A file's name, with its size and modification time before it was read."""

    name: str
    size: int
    modified_ns: int

    @staticmethod
    def from_name(name: str) -> InputFile:
        try:
            status = split_array_names(Path(name))[0].stat()
        except OSError:
            return InputFile(name, 0, 0)  # reading the file reports the error, in input order
        return InputFile(name, status.st_size, status.st_mtime_ns)


class FileRange(NamedTuple):
    """A range of images to read from a file."""

    file: InputFile
    start: int = 0
    stop: int | None = None  # supported for array stacks only


class ImageSpan(NamedTuple):
    """A range of images that was read from a file."""

    file: InputFile
    start: int
    stop: int
    ends_file: bool

    def list_names(self) -> list[str]:
        name = self.file.name
        if (self.start, self.stop, self.ends_file) == (0, 1, True):
            return [name]
        return [f"{name}[{index}]" for index in range(self.start, self.stop)]


def list_image_names(spans: Iterable[ImageSpan]) -> list[str]:
    return list(itertools.chain.from_iterable(span.list_names() for span in spans))


class Batch(NamedTuple):
    spans: list[ImageSpan]
    images: Array

    def take_first(self, image_count: int) -> Batch:
        spans, remaining_count = [], image_count
        for span in self.spans:
            if remaining_count < span.stop - span.start:
                spans += (
                    [span._replace(stop=span.start + remaining_count, ends_file=False)]
                    if remaining_count
                    else []
                )
                break
            spans.append(span)
            remaining_count -= span.stop - span.start
        return Batch(spans, self.images[:image_count])


def compute_batch_size(shape: tuple[int, ...]) -> int:
    return max(1, _BATCH_SAMPLES // math.prod(shape[1:]))


def read_file_ranges(
    file_ranges: Iterable[FileRange], expected: Input, root: Path = Path(), dtype: str = "float64"
) -> Iterator[Batch]:
    """Yield the images of `file_ranges` in order, as batches that fit `expected`.

    File names are relative to the directory `root`. Converted samples have at least the precision
    of `dtype`.
    """
    return merge_batches(
        batch
        for file_range in file_ranges
        for batch in _read_file_range(file_range, expected, root, dtype)
    )


def merge_batches(batches: Iterable[Batch], min_image_count: int = 1) -> Iterator[Batch]:
    """Concatenate adjacent `batches` of one layout, until full and `min_image_count` long."""
    pending: list[Batch] = []
    image_count = 0
    try:
        for batch in batches:
            if pending and _get_layout(batch) != _get_layout(pending[0]):
                yield _concatenate_batches(pending)
                pending, image_count = [], 0
            pending.append(batch)
            image_count += len(batch.images)
            if image_count >= max(min_image_count, compute_batch_size(batch.images.shape)):
                yield _concatenate_batches(pending)
                pending, image_count = [], 0
    except InputError:
        if pending:  # yield the images that precede the invalid one
            yield _concatenate_batches(pending)
        raise
    if pending:
        yield _concatenate_batches(pending)


def _get_layout(batch: Batch) -> tuple[object, ...]:
    return batch.images.shape[1:], batch.images.dtype


def _concatenate_batches(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    spans = [span for batch in batches for span in batch.spans]
    arrays = [batch.images for batch in batches]
    is_masked = any(map(np.ma.is_masked, arrays))
    return Batch(spans, np.ma.concatenate(arrays) if is_masked else np.concatenate(arrays))


def _read_file_range(
    file_range: FileRange, expected: Input, root: Path, dtype: str
) -> Iterator[Batch]:
    path = root / file_range.file.name
    try:
        if path.suffix.lower() in STACK_SUFFIXES:
            yield from _read_stack(path, file_range, expected)
        else:
            yield from _read_pages(path, file_range, expected, dtype)
    except InputError as error:
        raise InputError(f"{file_range.file.name}: {error}") from None
    except Exception as error:  # decoders raise all kinds of errors on a corrupt file
        raise InputError(f"{file_range.file.name} cannot be read as an image: {error}") from None


def _read_stack(path: Path, file_range: FileRange, expected: Input) -> Iterator[Batch]:
    with open_stack(path, expected) as stack:
        image_count, batch_size = stack.shape[0], compute_batch_size(stack.shape)
        end = image_count if file_range.stop is None else file_range.stop
        # An empty stack gives an empty batch, which records the file in the journal.
        for start in range(file_range.start, max(end, 1), batch_size):
            stop = min(start + batch_size, end)
            yield Batch(
                [ImageSpan(file_range.file, start, stop, stop == image_count)],
                stack.read(start, stop),
            )


def _read_pages(path: Path, file_range: FileRange, expected: Input, dtype: str) -> Iterator[Batch]:
    """Yield a batch for each page, with one page of lookahead to detect the last."""
    pending = None
    pages = enumerate(decode_image_file(path, expected.channels, dtype, expected.weight))
    try:
        for index, page in itertools.islice(pages, file_range.start, None):
            images = as_batch(page[None], expected)
            if pending:
                yield pending
            pending = Batch([ImageSpan(file_range.file, index, index + 1, False)], images)
    except Exception:
        if pending:
            yield pending
        raise
    if pending is None:
        raise InputError("it contains no images")
    yield Batch([pending.spans[0]._replace(ends_file=True)], pending.images)
