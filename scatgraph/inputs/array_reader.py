"""Reads ranges of images from an array in an .npy or .npz file."""

import math
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Array
from scatgraph.errors import InputError
from scatgraph.files import open_archive
from scatgraph.inputs.preprocessing import as_batch
from scatgraph.spec import Input

STACK_SUFFIXES = {".npy", ".npz"}
_IMAGE_KEYS = ("images", "x")
_CHECKSUM_CHUNK_BYTES = 1 << 20


class ImageStack(NamedTuple):
    shape: tuple[int, ...]  # (N, C, H, W)
    read: Callable[[int, int], Array]  # takes a start and a stop index


@contextmanager
def open_stack(path: Path, expected: Input) -> Iterator[ImageStack]:
    if path.suffix.lower() == ".npy":
        yield _open_npy(path, expected)
    else:
        with _open_npz(path, expected) as stack:
            yield stack


def find_image_key(keys: Collection[str]) -> str | None:
    """Return the archive key in `keys` whose array contains the images, or None."""
    return next((key for key in (keys if len(keys) == 1 else _IMAGE_KEYS) if key in keys), None)


def _open_npy(path: Path, expected: Input) -> ImageStack:
    def map_images() -> Array:
        return as_batch(np.lib.format.open_memmap(path, mode="r"), expected)

    # The pages of a memory map stay resident until it closes, so each read opens a new map.
    return ImageStack(map_images().shape, lambda start, stop: map_images()[start:stop].copy())


@contextmanager
def _open_npz(path: Path, expected: Input) -> Iterator[ImageStack]:
    with open_archive(path) as arrays, zipfile.ZipFile(path) as archive:
        if (key := find_image_key(arrays)) is None:
            raise InputError(
                f"it needs one array, or one called {' or '.join(_IMAGE_KEYS)}, but it has"
                f" {', '.join(arrays) or 'none'}"
            )
        _verify_checksum(archive, f"{key}.npy")
        with archive.open(f"{key}.npy") as member:
            if np.lib.format.read_magic(member) == (1, 0):
                stored_shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
            else:
                stored_shape, is_fortran_order, dtype = np.lib.format.read_array_header_2_0(member)
            shape = as_batch(np.broadcast_to(np.zeros((), dtype), stored_shape), expected).shape
            data_offset, image_bytes = member.tell(), math.prod(shape[1:]) * dtype.itemsize
            # In Fortran order, each image's samples are interleaved across the whole array.
            full_array = arrays[key].reshape(shape) if is_fortran_order else None

            def read(start: int, stop: int) -> Array:
                if full_array is not None:
                    return full_array[start:stop]
                member.seek(data_offset + start * image_bytes)
                content = member.read((stop - start) * image_bytes)
                return np.frombuffer(content, dtype).reshape(stop - start, *shape[1:])

            yield ImageStack(shape, read)


def _verify_checksum(archive: zipfile.ZipFile, name: str) -> None:
    """Read the member `name`, since `zipfile` checks a CRC only after a full sequential read."""
    with archive.open(name) as member:
        while member.read(_CHECKSUM_CHUNK_BYTES):
            pass
