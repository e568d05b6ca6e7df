"""Validates, batches, scales and resizes the arrays that users pass."""

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scatgraph.arrays import Array, Floats, Integers
from scatgraph.errors import InputError
from scatgraph.sampling.stencils import Interpolation, get_matrix
from scatgraph.spec import Input
from scatgraph.spec.fields import MAX_SIDE

if TYPE_CHECKING:
    from PIL import Image

# A path names an image file, an array file or a directory.
type ImageSource = ArrayLike | str | os.PathLike[str] | Image.Image
type Images = ImageSource | Iterable[ImageSource]

# Past this ratio of a value to the spread around it, float32 keeps under five digits of the spread.
_MAX_OFFSET_RATIO = 100
# The square of a variation between these is a normal float32, even for a band 1e-4 times as weak.
_MIN_SPREAD, _MAX_SPREAD = 1e-15, 1e19
MASKING_ADVICE = "fill them first, or set `input.weight: true` in the spec"
_NO_INDICES = np.zeros(0, int)


class BadImageError(InputError):
    """An error in the image at `index` of a batch."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(index, reason)
        self.index, self.reason = index, reason

    def __str__(self) -> str:
        return f"image {self.index} {self.reason}"

    def with_source_name(self, names: Sequence[str]) -> InputError:
        """Return this error with the image's entry in `names` instead of its index."""
        return InputError(f"{names[self.index]} {self.reason}")


class IndexedBatch(NamedTuple):
    indices: Sequence[int]
    images: Array


def split_into_batches(images: Images, expected: Input) -> list[IndexedBatch]:
    """Return an array as one batch, or a list of arrays as one batch per shape and dtype."""
    if not isinstance(images, list | tuple) or any(getattr(x, "ndim", 0) < 2 for x in images):
        batch = as_batch(images, expected)
        return [IndexedBatch(range(len(batch)), batch)]
    if len(images) == 0:
        return [IndexedBatch([], np.empty((0, expected.channels, *(expected.shape or (256, 256)))))]
    indices_by_layout: dict[tuple[object, ...], list[int]] = {}
    for index, image in enumerate(images):
        indices_by_layout.setdefault((image.shape, image.dtype), []).append(index)
    batches = []
    for indices in indices_by_layout.values():
        stack = [images[i] if images[i].ndim > 2 else images[i][None] for i in indices]
        is_masked = any(map(np.ma.is_masked, stack))
        try:
            stack_arrays = np.ma.stack if is_masked else np.stack
            stacked = stack_arrays(stack) if len(stack) > 1 else np.asanyarray(stack[0])[None]
            batches.append(IndexedBatch(indices, as_batch(stacked, expected)))
        except BadImageError as error:
            raise BadImageError(indices[error.index], error.reason) from None
        except InputError as error:
            raise BadImageError(indices[0], f"does not fit: {error}") from None
    return batches


def as_batch(images: Images, expected: Input) -> Array:
    """Return a validated (N, C, H, W) view of `images`, without conversion or resizing.

    It is a masked array only if `expected` takes a weight.
    """
    try:
        array = np.asanyarray(images)
    except ValueError:
        raise InputError("the rows or the images differ in length; pass a list of arrays") from None
    if array.dtype.kind not in "buifc":
        raise InputError(f"expected an array of numbers, not {type(images).__name__} {array.dtype}")
    array = array if np.ma.is_masked(array) else np.asarray(array)
    batch = array.reshape(infer_batch_shape(array.shape, expected))
    if np.ma.is_masked(batch) and not expected.weight:
        is_masked = np.ma.getmaskarray(batch).any(axis=(1, 2, 3))
        raise BadImageError(int(is_masked.argmax()), f"has masked values; {MASKING_ADVICE}")
    if batch.dtype.kind == "c":
        index = int(batch.imag.any(axis=(1, 2, 3)).argmax()) if len(batch) else 0
        raise BadImageError(index, "is complex; pass its real and imaginary parts as channels")
    check_size(batch.shape[2:], expected)
    return batch


def find_missing_pixels(images: Array) -> Array:
    """Return where any channel of `images`, (..., C, H, W), is masked or NaN, as one channel."""
    is_missing = np.ma.getmaskarray(images)
    if images.dtype.kind == "f":
        is_missing = is_missing | np.isnan(np.ma.getdata(images))
    return np.asarray(is_missing.any(axis=-3, keepdims=True))


def replace_holes(images: Array, is_hole: Array) -> Array:
    """Return a plain array of `images`, in which each hole has the minimum of its plane's rest.

    Checks of the pixels' range then see only the values outside the holes.
    """
    if not is_hole.any():
        return np.asarray(images)
    masked = np.ma.MaskedArray(np.asarray(images), np.broadcast_to(is_hole, images.shape))
    return np.where(is_hole, masked.min(axis=(-2, -1), keepdims=True).filled(0), masked.data)


def scale_pixels(pixels: Array, dtype: str) -> Floats:
    """Return `pixels` as `dtype`. Unsigned integers are scaled to [0, 1]."""
    # A float that overflows becomes infinite, which the caller reports.
    with np.errstate(over="ignore") if pixels.itemsize > 4 else nullcontext():
        values = np.asarray(pixels, dtype, order="C")
    return values / float(np.iinfo(pixels.dtype).max) if pixels.dtype.kind == "u" else values


def preprocess_chunk(chunk: Array, first_index: int, expected: Input, dtype: str) -> Floats:
    """Return `chunk` in `dtype` and at the size of `expected`. Errors count from `first_index`."""
    values = scale_pixels(chunk, dtype)
    if expected.shape and values.shape[2:] != expected.shape:
        values = np.ascontiguousarray(FIT_FUNCTIONS[expected.fit](values, *expected.shape), dtype)
    if np.count_nonzero(np.isfinite(values)) < values.size:
        is_finite = np.isfinite(values).all(axis=(1, 2, 3))
        reason = f"holds NaN, infinity or a value too large for {dtype}"
        if not expected.weight and np.isnan(values[is_finite.argmin()]).any():
            reason += f"; if its NaN pixels are missing data, {MASKING_ADVICE}"
        raise BadImageError(first_index + int(is_finite.argmin()), reason)
    if chunk.dtype.kind == "f" and chunk.itemsize > values.itemsize:
        peaks = np.abs(chunk).max(axis=(1, 2, 3))
        if (underflows := (peaks > 0) & (peaks < np.finfo(dtype).tiny)).any():
            reason = f"has only values too small for {dtype}; rescale it, or set `dtype: float64`"
            raise BadImageError(first_index + int(underflows.argmax()), reason)
    return values


def find_large_offsets(batch: Array, dtype: str) -> Integers:
    """Return the indices of images with a channel whose variations `dtype` would round away."""
    if (
        dtype == "float64"
        or batch.itemsize < (8 if batch.dtype.kind == "f" else 4)
        or not batch.size
    ):
        return _NO_INDICES
    minima, maxima = (reduce(batch, axis=(2, 3)).astype(float) for reduce in (np.min, np.max))
    spreads = maxima - minima
    is_offset = (spreads > 0) & (np.abs(maxima) > _MAX_OFFSET_RATIO * spreads)
    return np.flatnonzero(is_offset.any(axis=1))


def check_squares_in_range(batch: Array, dtype: str) -> None:
    """Raise a `BadImageError` unless `dtype` can hold the power of each image's variations."""
    if dtype == "float64" or batch.dtype.kind != "f" or not batch.size:
        return
    spreads = batch.max(axis=(2, 3)).astype(float) - batch.min(axis=(2, 3))
    is_outside = (spreads > _MAX_SPREAD) | ((spreads > 0) & (spreads < _MIN_SPREAD))
    for index, channel in np.argwhere(is_outside & np.isfinite(spreads)):
        raise BadImageError(
            int(index),
            f"varies by {spreads[index, channel]:.3g}, so its power is outside the range of"
            " float32; set `dtype: float64` in the spec, or change the units",
        )


def infer_batch_shape(shape: tuple[int, ...], expected: Input) -> tuple[int, ...]:
    """Return the (N, C, H, W) shape of images of `shape`, or raise an `InputError`."""
    channels = expected.channels
    height, width = expected.shape or ("H", "W")
    expected_text = f"(N, {channels}, {height}, {width})"
    if len(shape) not in (2, 3, 4):
        raise InputError(
            f"expected images of shape {expected_text}, not {shape}: scatgraph handles 2-D"
            " images, not 1-D or 3-D signals. A stack of slices is a batch"
        )
    result: tuple[int, ...] | None
    if len(shape) == 3 and channels == 1:
        # Read as a batch of narrow images, (H, W, 3) would give meaningless features.
        result = (shape[0], 1, *shape[1:]) if shape[2] > 4 or shape[1:] == expected.shape else None
    else:
        result = (1,) * (4 - len(shape)) + shape
    if result is None or result[1] != channels:
        advice = "; set `input.channels`, or reshape the images"
        if len(shape) > 2 and shape[-1] == channels:
            advice = "; channels come first: use numpy.moveaxis(images, -1, -3)"
        raise InputError(
            f"expected images of shape {expected_text} or one of ({channels}, {height}, {width}),"
            f" not {shape}{advice}"
        )
    return result


def check_size(size: tuple[int, ...], expected: Input) -> None:
    actual_text = f"{size[0]}x{size[1]}"
    if min(size) < 1 or max(size) > MAX_SIDE:
        raise InputError(
            f"images of {actual_text} are outside the limits of 1 to {MAX_SIDE} a side"
        )
    if expected.shape in (None, size) or expected.fit == "resize":
        return
    assert expected.shape is not None
    expected_text = f"{expected.shape[0]}x{expected.shape[1]}"
    if expected.fit == "exact":
        raise InputError(
            f"the network takes images of {expected_text}, not {actual_text} (height x width);"
            " in its spec, set `input.fit` to crop or resize, or omit `input.shape` to compile"
            " for each size"
        )
    if any(side < min_side for side, min_side in zip(size, expected.shape, strict=True)):
        raise InputError(
            f"{actual_text} is too small to crop to {expected_text}; set `input.fit` to resize"
        )


def _crop_images(images: Floats, height: int, width: int) -> Floats:
    top, left = (images.shape[2] - height) // 2, (images.shape[3] - width) // 2
    return images[..., top : top + height, left : left + width]


def _resize_images(images: Floats, height: int, width: int) -> Floats:
    for count in (width, height):
        *other_axes, length = images.shape
        lines = get_matrix(Interpolation(length, count)) @ images.reshape(-1, length).T
        images = np.moveaxis(lines.reshape(count, *other_axes), 0, 2)
    return images


FIT_FUNCTIONS = {"crop": _crop_images, "resize": _resize_images}
