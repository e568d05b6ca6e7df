"""Validates the weights that users pass, and combines them with the images' missing pixels."""

from collections.abc import Sequence

import numpy as np

from scatgraph.arrays import Array, Floats
from scatgraph.errors import InputError
from scatgraph.inputs.image_sources import needs_conversion, normalize_collection, read_images
from scatgraph.inputs.preprocessing import (
    BadImageError,
    Images,
    as_batch,
    find_missing_pixels,
    preprocess_chunk,
    replace_holes,
)
from scatgraph.spec import Input

# A positive weight stays positive in float32: it is at least this fraction of the image's largest.
_MIN_RELATIVE_WEIGHT = 1e-30
_WEIGHT_INPUT = Input(weight=True)


def check_takes_weight(expected: Input) -> None:
    if not expected.weight:
        raise InputError("the network takes no `weight`; set `input.weight: true` in its spec")


def read_weight_maps(weight: Images, expected: Input) -> list[Array]:
    """Return each map of `weight` as (1, H, W), with a maximum of 1. A masked entry is 0."""
    check_takes_weight(expected)
    weight = normalize_collection(weight)
    try:
        if needs_conversion(weight, _WEIGHT_INPUT) or isinstance(weight, list | tuple):
            maps = [image.pixels for image in read_images(weight, _WEIGHT_INPUT)]
        else:
            maps = list(as_batch(weight, _WEIGHT_INPUT))
    except InputError as error:
        raise InputError(f"`weight` must be images of one channel: {error}") from None
    if not maps:
        raise InputError("`weight` has no maps; give one, or one for each image")
    return [_normalize_map(values, index, len(maps)) for index, values in enumerate(maps)]


def select_weight_maps(maps: Sequence[Array], indices: Sequence[int]) -> Sequence[Array]:
    """Return the `maps` of the images at `indices`. A single map serves every image."""
    if len(maps) <= 1:
        return maps
    if len(indices) and max(indices) >= len(maps):
        raise InputError(f"`weight` has {len(maps)} maps, and there are more images; give 1 or N")
    return [maps[index] for index in indices]


def check_weight_count(map_count: int, image_count: int) -> None:
    if map_count != 1 and map_count != image_count:
        raise InputError(
            f"`weight` has {map_count} maps for {image_count} images; give 1 or {image_count}"
        )


def separate_weight(batch: Array, maps: Sequence[Array]) -> tuple[Array, Array]:
    """Return `batch` without its values in holes, and its weight, of shape (N, 1, H, W).

    `maps` has no entry, one, or one for each image. A missing pixel gets zero weight.
    """
    check_weight_count(len(maps) or 1, len(batch))
    shape = len(batch), 1, *batch.shape[2:]
    for index, values in enumerate(maps):
        if values.shape != shape[1:]:
            sizes = (f"{height}x{width}" for height, width in (shape[2:], values.shape[1:]))
            raise BadImageError(index, "is {}, but its `weight` is {}".format(*sizes))
    weight = np.broadcast_to(np.stack(maps) if maps else np.float32(1), shape)
    if (is_missing := find_missing_pixels(batch)).any():
        weight = np.where(is_missing, 0, weight)
    _check_has_weight(weight, 0)
    return replace_holes(batch, weight == 0), weight


def preprocess_weighted_chunk(
    chunk: Array, weight: Array, first_index: int, expected: Input, dtype: str
) -> tuple[Floats, Floats]:
    """Return `chunk` and `weight` as `preprocess_chunk` does. Resizing reads no pixel of a hole."""

    def preprocess(values: Array) -> Floats:
        return preprocess_chunk(values, first_index, expected, dtype)

    fitted_weight = preprocess(weight)
    _check_has_weight(fitted_weight, first_index)
    if expected.fit != "resize" or fitted_weight.shape == weight.shape:
        return preprocess(chunk), fitted_weight
    coverage = preprocess(weight > 0)
    sums = preprocess(np.where(weight > 0, chunk, np.zeros((), chunk.dtype)))
    return sums / np.where(coverage > 0, coverage, 1), fitted_weight


def _normalize_map(values: Array, index: int, map_count: int) -> Array:
    name = "`weight`" if map_count == 1 else f"map {index} of `weight`"
    values = np.ma.filled(values, 0).astype(float)
    if not np.isfinite(values).all():
        raise InputError(f"{name} holds NaN or infinity; give a masked pixel the weight 0")
    if (minimum := values.min()) < 0:
        raise InputError(f"{name} holds {minimum:g}, and weights cannot be negative")
    if not (maximum := values.max()):
        raise InputError(f"{name} is zero everywhere; some pixel needs a positive weight")
    return np.where(values > 0, np.maximum(values / maximum, _MIN_RELATIVE_WEIGHT), 0)


def _check_has_weight(weight: Array, first_index: int) -> None:
    if not (has_weight := weight.any(axis=(1, 2, 3))).all():
        reason = "has no valid pixel: each is NaN, masked or of zero `weight`"
        raise BadImageError(first_index + int(has_weight.argmin()), reason)
