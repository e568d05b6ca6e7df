"""A set of images with bounded memory: above `CACHE_BYTES`, it refers to their sources."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Array
from scatgraph.errors import InputError
from scatgraph.inputs.image_sources import FileLocation, SourceImage, convert_image, read_file
from scatgraph.inputs.pixel_scale import PixelStatistics, measure_pixels
from scatgraph.inputs.preprocessing import find_missing_pixels, replace_holes
from scatgraph.spec import Input

# Decoded pixels are cached up to this size, so that a small set is decoded only once.
CACHE_BYTES = 64 << 20


class ImageRecord(NamedTuple):
    """The properties of an image that are available without decoding it again."""

    name: str
    shape: tuple[int, ...]  # (C, H, W)
    statistics: PixelStatistics
    digest: bytes  # equal for images with identical pixels
    source: object  # the pixels, if they are cached


@dataclass(frozen=True)
class ImageSet:
    """A sequence of images, each of shape (C, H, W)."""

    records: Sequence[ImageRecord]
    input_spec: Input

    @staticmethod
    def scan(images: Iterable[SourceImage], input_spec: Input) -> ImageSet:
        """Measure `images`, which were decoded for `input_spec`, and return their set."""
        records, decoded_bytes = [], 0
        for name, pixels, source, is_physical in images:
            decoded_bytes += pixels.nbytes
            digest = hashlib.sha256(f"{pixels.shape}{pixels.dtype.str}".encode())
            values = (
                replace_holes(pixels, find_missing_pixels(pixels)) if input_spec.weight else pixels
            )
            digest.update(np.ascontiguousarray(values).data)
            retained = pixels if decoded_bytes <= CACHE_BYTES else source
            statistics = measure_pixels(values)._replace(is_physical=is_physical)
            records.append(ImageRecord(name, pixels.shape, statistics, digest.digest(), retained))
        return ImageSet(records, input_spec)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Array:
        return next(iter(self.select([index])))

    def __iter__(self) -> Iterator[Array]:
        """Decode the images. Ascending pages of one file share one pass over it."""
        pages: Iterator[SourceImage] = iter(())
        previous: FileLocation | None = None
        for record in self.records:
            if not isinstance(location := record.source, FileLocation):
                yield convert_image(location, self.input_spec)
                continue
            if previous and previous[:2] == location[:2] and previous < location:
                skipped_count = location.page_index - previous.page_index - 1
            else:
                pages, skipped_count = read_file(location, self.input_spec), 0
            image, previous = next(itertools.islice(pages, skipped_count, None), None), location
            if image is None or image.pixels.shape != record.shape:
                raise InputError(f"{record.name} changed after it was first read")
            yield image.pixels

    @property
    def names(self) -> list[str]:
        """Each image's name in error messages."""
        return [record.name for record in self.records]

    def select(self, indices: Iterable[int]) -> ImageSet:
        """Return the images at `indices`."""
        return ImageSet([self.records[index] for index in indices], self.input_spec)
