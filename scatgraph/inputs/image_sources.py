"""Reads the images that the Python interface takes: arrays, paths, PIL images and DataArrays.

The decoders are imported on first use, so that a program that passes arrays does not load them.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import numpy as np

from scatgraph.arrays import Array
from scatgraph.errors import InputError
from scatgraph.extras import is_instance
from scatgraph.inputs.preprocessing import BadImageError, Images, as_batch
from scatgraph.spec import Input

if TYPE_CHECKING:
    from PIL import Image
    from xarray import DataArray

# Decoded images run in groups of about this many samples, which bounds their memory.
GROUP_SAMPLES = 1 << 23
# Iterables that need no conversion to a list, or whose items are not ordered images.
_UNCONVERTED_TYPES = (str, bytes, set, frozenset, Mapping)


class FileLocation(NamedTuple):
    """An image's position in a file. The file's name is relative to `root`."""

    root: Path
    file_name: str
    page_index: int


class SourceImage(NamedTuple):
    """A decoded image, with the source that it can be decoded from again."""

    name: str
    pixels: Array  # (C, H, W)
    source: object  # a FileLocation, a PIL image or an array
    is_physical: bool = False  # whether the source declares physical values, not pixels


def is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    """Return whether `value` names a file or a directory."""
    return isinstance(value, str | os.PathLike)


def is_encoded(value: object) -> bool:
    """Return whether `value` is a path, a PIL image or a `DataArray`."""
    return is_path(value) or _is_pil_image(value) or _is_data_array(value)


def _is_data_array(value: object) -> TypeGuard[DataArray]:
    return is_instance(value, "xarray", "DataArray")


def _is_pil_image(value: object) -> TypeGuard[Image.Image]:
    return is_instance(value, "PIL.Image", "Image")


def normalize_collection(images: Images) -> Images:
    """Return a 1-D array of paths or objects, or an ordered iterable, as a list.

    Another library's masked array becomes NumPy's. Any other `images` are returned unchanged.
    """
    images = _convert_foreign_mask(images)
    if isinstance(images, np.ndarray) and images.ndim > 1:
        return images
    if isinstance(images, list | tuple):
        return list(map(_convert_foreign_mask, images))
    if not isinstance(images, Iterable) or isinstance(images, _UNCONVERTED_TYPES):
        return images
    is_array = hasattr(images, "shape") or hasattr(images, "__array__")
    dtype_kind = getattr(getattr(images, "dtype", None), "kind", None)
    is_column = len(_get_shape(images)) == 1 and dtype_kind in ("O", "U", "T")
    return list(images) if is_column or not is_array else images


def _convert_foreign_mask[T](image: T) -> T | Array:
    """Keep the `mask` of an array such as astropy's `Masked` or `CCDData`, which NumPy drops."""
    mask = getattr(image, "mask", None)
    if isinstance(image, np.ma.MaskedArray) or not isinstance(mask, np.ndarray):
        return image
    return np.ma.masked_array(np.asarray(image), mask)


def needs_conversion(images: Images, expected: Input) -> bool:
    """Return whether `images` holds an encoded image, or RGB for the grey input `expected`."""
    if isinstance(images, list | tuple):
        return any(is_encoded(x) or _find_rgb_axis((1, *_get_shape(x)), expected) for x in images)
    if is_encoded(images):
        return True
    shape = _get_shape(images)
    if len(shape) == 3:  # a batch of grey images, unless the last axis can only be colour
        is_grey_batch = shape[2] != 3 or shape[1:] == expected.shape
        return not is_grey_batch and expected.channels == 1
    return _find_rgb_axis(shape, expected) is not None


def read_images(images: Images, expected: Input, dtype: str = "float64") -> Iterator[SourceImage]:
    """Yield each image of `images` in order, with the channels of `expected`.

    Files are decoded on demand. Converted samples have at least the precision of `dtype`.
    """
    index = 0
    for source, is_physical in _split_data_arrays(_split_sources(images, expected), expected):
        if is_path(source):
            for image in _read_path(Path(source), expected, dtype):
                yield image
                index += 1
            continue
        try:
            pixels = convert_image(source, expected, dtype)
        except BadImageError as error:
            raise BadImageError(index, error.reason) from None
        except InputError as error:
            raise BadImageError(index, f"does not fit: {error}") from None
        yield SourceImage(f"image {index}", pixels, source, is_physical)
        index += 1


def group_images(images: Iterable[SourceImage]) -> Iterator[list[SourceImage]]:
    """Yield consecutive `images` in groups of bounded size. Each is cleared after its use."""
    group: list[SourceImage] = []
    sample_count = 0
    for image in images:
        group.append(image)
        sample_count += image.pixels.size
        if sample_count >= GROUP_SAMPLES:
            yield group
            group.clear()
            sample_count = 0
    if group:
        yield group


def convert_image(image: object, expected: Input, dtype: str = "float64") -> Array:
    """Return the PIL image or array `image` as (C, H, W), with the channels of `expected`."""
    if _is_pil_image(image):
        from scatgraph.inputs.image_decoder import convert_pil_image

        try:
            pixels = convert_pil_image(image, expected.channels, dtype, expected.weight)
        except OSError as error:
            raise BadImageError(0, f"cannot be decoded: {error}") from None
    elif axis := _find_rgb_axis((1, *_get_shape(image)), expected):
        from scatgraph.inputs.image_decoder import convert_channels

        planes = np.moveaxis(np.asanyarray(image), axis - 1, 0)
        (rgb,) = as_batch(planes[None], expected.model_copy(update={"channels": 3}))
        pixels = convert_channels(rgb, 1, dtype)
    else:
        pixels = np.asanyarray(image)
    batch = as_batch(pixels[None] if pixels.ndim > 2 else pixels, expected)
    return batch.reshape(batch.shape[1:])


def read_file(
    location: FileLocation, expected: Input, dtype: str = "float64"
) -> Iterator[SourceImage]:
    """Yield the images of a file from `location` on, decoded for `expected`."""
    from scatgraph.inputs.batch_reader import (
        FileRange,
        InputFile,
        list_image_names,
        read_file_ranges,
    )
    from scatgraph.inputs.image_decoder import is_field_file

    file_range = FileRange(InputFile.from_name(location.file_name), location.page_index)
    for spans, batch in read_file_ranges([file_range], expected, location.root, dtype):
        # Physical values are always floats, so other files need not be opened again.
        is_physical = batch.dtype.kind == "f" and is_field_file(location.root / location.file_name)
        for index, (name, pixels) in enumerate(zip(list_image_names(spans), batch, strict=True)):
            page = location._replace(page_index=spans[0].start + index)
            yield SourceImage(name, pixels, page, is_physical)


def _split_sources(images: Images, expected: Input) -> Iterable[object]:
    """Return the paths, PIL images and single-image arrays that `images` consists of."""
    is_converted = needs_conversion(images, expected)
    if isinstance(images, list | tuple) and (
        is_converted or all(len(_get_shape(x)) > 1 for x in images)
    ):
        return images
    if not is_converted:
        return as_batch(images, expected)
    if is_encoded(images):
        return [images]
    array = np.asanyarray(images)
    return array if array.ndim == 4 else [array]


def _split_data_arrays(sources: Iterable[object], expected: Input) -> Iterator[tuple[object, bool]]:
    """Yield each of `sources`, or the images of a `DataArray`, and whether it was one."""
    for source in sources:
        if _is_data_array(source):
            from scatgraph.inputs.field_planes import read_planes
            from scatgraph.inputs.xarray_decoder import convert_data_array

            planes = read_planes([convert_data_array(source)], expected.channels)
            yield from ((plane, True) for plane in planes)
        else:
            yield source, False


def _read_path(path: Path, expected: Input, dtype: str) -> Iterator[SourceImage]:
    from scatgraph.inputs.file_discovery import FileNames

    root = Path.cwd()
    for file_name in FileNames([path]):
        yield from read_file(FileLocation(root, file_name, 0), expected, dtype)


def _get_shape(value: object) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))


def _find_rgb_axis(shape: tuple[int, ...], expected: Input) -> int | None:
    """Return the colour axis of a batch of `shape` for a grey model, if it is unambiguous."""
    if expected.channels != 1 or len(shape) != 4 or shape[1] == 1 or shape[1] == shape[3]:
        return None
    return 1 if shape[1] == 3 else 3 if shape[3] == 3 else None
