"""Converts decoded samples to the orientation, white level and channels that a network takes."""

from typing import Literal, NamedTuple

import numpy as np

from scatgraph.arrays import Array
from scatgraph.errors import InputError
from scatgraph.graph.conditioning import LUMA
from scatgraph.spec.fields import MAX_SIDE

type Alpha = Literal["straight", "premultiplied"] | None

_BLOCK_PIXELS = 1 << 16


class Frame(NamedTuple):
    """The samples of one image, with what its file declares about them."""

    pixels: Array  # (channels, height, width)
    alpha: Alpha = None  # the meaning of the last channel
    orientation: int = 1  # the EXIF code
    white_level: int | None = None  # of unsigned samples; None is the maximum of their dtype
    is_missing: Array | None = None  # (height, width), if any pixel has the declared missing value


def check_declared_size(height: int, width: int) -> None:
    """Raise an `InputError` if `height` or `width` exceeds `MAX_SIDE`."""
    if max(height, width) > MAX_SIDE:
        raise InputError(
            f"it is {height}x{width}, and the limit is {MAX_SIDE} pixels a side;"
            " shrink it, or cut it into tiles"
        )


def convert_frame(frame: Frame, channels: int, dtype: str) -> Array:
    """Return `frame`, upright, as an array of shape (`channels`, height, width).

    Samples that need no arithmetic keep their dtype. Converted unsigned samples stay unsigned, so
    that their dtype declares their white level; see `_select_result_dtype`. A frame with missing
    pixels gives a masked array.
    """
    if frame.is_missing is not None:
        known_pixels = np.where(frame.is_missing, np.zeros((), frame.pixels.dtype), frame.pixels)
        result = convert_frame(
            frame._replace(pixels=known_pixels, is_missing=None), channels, dtype
        )
        mask = _apply_orientation(frame.is_missing[None], frame.orientation)
        return np.ma.MaskedArray(result, mask.repeat(channels, axis=0))
    pixels = frame.pixels
    alpha = None if len(pixels) == channels else frame.alpha
    colour_count = len(pixels) - bool(alpha)
    if colour_count != channels and {colour_count, channels} != {1, 3}:
        raise InputError(f"it has {colour_count} channels, and the network takes {channels}")
    full_scale = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
    white_level = frame.white_level or full_scale
    if white_level != full_scale and (peak := pixels.max()) > white_level:
        raise InputError(
            f"it declares a white level of {white_level}, but holds the value {peak};"
            " correct its metadata"
        )
    if alpha or colour_count > channels or white_level != full_scale:
        result_dtype = _select_result_dtype(pixels, white_level, dtype)
        pixels = _convert_row_blocks(
            pixels, white_level, alpha, colour_count > channels, result_dtype
        )
    if len(pixels) < channels:
        pixels = np.repeat(pixels, channels, axis=0)
    return _apply_orientation(pixels, frame.orientation)


def _select_result_dtype(pixels: Array, white_level: int, dtype: str) -> str:
    """Return the dtype for converted `pixels`, for a network that computes in `dtype`.

    16-bit samples keep their dtype, since only their peak can reveal a smaller bit depth. Unsigned
    samples of a known depth get the unsigned type that is at least as precise as `dtype`.
    """
    if pixels.dtype.kind not in "bu":
        return "float64"
    # 257 times an 8-bit image is its exact 16-bit form.
    if (
        pixels.itemsize == 2
        and white_level == 65535
        and any((row % 257).any() for row in pixels.swapaxes(0, 1))
    ):
        return "uint16"
    return "uint32" if dtype == "float32" else "uint64"


def _quantize_values(values: Array, dtype: str) -> Array:
    """Return `values`, in [0, 1], scaled and rounded to the range of the unsigned `dtype`."""
    white_level = np.iinfo(dtype).max
    # In float64, the maximum of uint64 rounds up to a value that would overflow.
    upper_bound = np.floor(np.nextafter(float(white_level + 1), 0))
    return np.asarray(np.rint(values * float(white_level)).clip(0, upper_bound))


def _convert_row_blocks(
    pixels: Array, white_level: int, alpha: Alpha, to_grey: bool, dtype: str
) -> Array:
    """Convert `pixels` in float64 by row blocks, so that only the result has the image's size."""
    count, height, width = pixels.shape
    result = np.empty((1 if to_grey else count - bool(alpha), height, width), dtype)
    row_count = max(1, _BLOCK_PIXELS // max(1, width))
    for top in range(0, height, row_count):
        values = pixels[:, top : top + row_count].astype(np.float64, order="C") / white_level
        if alpha:
            values, opacity = np.split(values, [-1])
            values = (values * opacity if alpha == "straight" else values) + (1 - opacity)
        if to_grey:
            values = np.add.reduce(values * np.reshape(LUMA, (3, 1, 1)))
        result[:, top : top + row_count] = (
            _quantize_values(values, dtype) if result.dtype.kind == "u" else values
        )
    return result


def _apply_orientation(pixels: Array, orientation: int) -> Array:
    transposed = pixels.swapaxes(1, 2) if orientation in (5, 6, 7, 8) else pixels
    rows, columns = (-1 if orientation in flips else 1 for flips in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return transposed[:, ::rows, ::columns]
