"""Infers the pixel scale of a training set, and converts or refuses images at another scale.

Unsigned integers and booleans declare a white level: their type's maximum. Floats and signed
integers declare none. Each decision about an input depends on that image alone.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Array
from scatgraph.errors import InputError
from scatgraph.graph.layer_graph import get_default_output_name
from scatgraph.graph.parameters import PixelScale
from scatgraph.graph.wiring import connect_layers, get_layer
from scatgraph.inputs.preprocessing import BadImageError
from scatgraph.spec import Color, Resize, Spec, Standardize
from scatgraph.spec.shorthand import INPUT

_WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535)
# Interpolation and noise take an image past black or white by up to this fraction of its range.
_OVERSHOOT = 0.25
# An image is out of range if more than this fraction of its nonzero pixels is. Fewer are outliers.
_OUTLIER_FRACTION = 0.05


class PixelStatistics(NamedTuple):
    """One image's stored values."""

    dtype: np.dtype[np.generic]
    minimum: float
    maximum: float
    mean: float
    is_fractional: bool
    is_underfilled: bool  # unsigned, with a peak that suggests fewer bits than its type has
    is_physical: bool = False  # the source declares physical values, which have no white level


def measure_pixels(image: Array) -> PixelStatistics:
    """Return the statistics of `image` that `infer_pixel_scale` needs."""
    maximum = float(image.max())
    if image.dtype.kind in "bu":
        return PixelStatistics(image.dtype, 0, maximum, 0, False, _is_underfilled(image, maximum))
    with np.errstate(all="ignore"):
        mean = float(image.mean(dtype=float))
    minimum = float(image.min())
    return PixelStatistics(image.dtype, minimum, maximum, mean, _is_fractional(image), False)


def is_gain_invariant(spec: Spec) -> bool:
    """Return whether every path from the input of `spec` standardizes each image first."""
    layers, outputs = connect_layers(spec.layers), spec.outputs or (get_default_output_name(spec),)

    def is_standardized(name: str) -> bool:
        layer = None if name == INPUT else get_layer(layers, name).layer
        if isinstance(layer, Standardize):
            return layer.per == "image"
        is_linear = layer is None or isinstance(layer, Color | Resize)
        consumers = list(layers.successors(name))
        is_output = name in outputs or not consumers
        return is_linear and not is_output and all(map(is_standardized, consumers))

    return is_standardized(INPUT)


def infer_pixel_scale(statistics: Sequence[PixelStatistics], names: Sequence[str]) -> PixelScale:
    """Return the scale of the training images with these `statistics` and `names`.

    Raises:
        InputError: If the images mix scales.
    """
    # A black image fits every scale, and an image that is not finite is refused when it runs.
    images = [x for x in statistics if 0 < abs(x.minimum) + abs(x.maximum) < math.inf]
    dtypes = tuple(sorted({dtype.name for dtype in {x.dtype for x in images}}))
    is_physical = all(x.is_physical for x in images)
    if not is_physical and (conflict := _find_conflict(images)):
        first, second = (
            f"{names[statistics.index(x)]} is {_describe_values(x.dtype, x.minimum, x.maximum)}"
            for x in conflict
        )
        raise InputError(
            f"the training images mix pixel scales: {first}, and {second}; convert them all to one"
            " type and range, such as floats in 0..1"
        )
    if images and all(x.is_underfilled for x in images):
        bit_count = int(max(x.maximum for x in images)).bit_length()
        return PixelScale((0, 1), 1, dtypes, max(8, bit_count + bit_count % 2))
    if not images or any(x.dtype.kind in "bu" for x in images):
        return PixelScale((0, 1), 1, dtypes)
    if not is_physical and (white_level := _infer_white_level(images)):
        return PixelScale((0, white_level), white_level, dtypes)
    extremes = min(x.minimum for x in images), max(x.maximum for x in images)
    return PixelScale(extremes, None, dtypes)


def get_training_range(scale: PixelScale | None) -> tuple[float, float]:
    """Return the range of the training images of a model with `scale`, at the graph's input."""
    if scale and scale.significant_bits:
        return 0, (2**scale.significant_bits - 1) / np.iinfo(scale.dtypes[0]).max
    return scale.range if scale else (0, 1)


def match_pixel_scale(batch: Array, scale: PixelScale | None, dtype: str) -> Array:
    """Return `batch`, of shape (N, C, H, W), at `scale`. A converted batch has `dtype`.

    Raises:
        BadImageError: If an image is at another scale that its type does not declare.
    """
    if scale is None:
        return batch
    is_declared = batch.dtype.kind in "bu"
    index = (_find_unsigned_mismatch if is_declared else _find_signed_mismatch)(batch, scale)
    if index is not None:
        image = batch[index]
        values = _describe_values(image.dtype, float(image.min()), float(image.max()))
        raise BadImageError(
            index, f"is {values}, but the model was fitted on {_describe_scale(scale)}"
        )
    if not is_declared or scale.white_level in (None, 1):
        return batch
    type_maximum = 1 if batch.dtype.kind == "b" else np.iinfo(batch.dtype).max
    return np.asarray(np.multiply(batch, scale.range[1] / type_maximum, dtype=dtype))


def _find_unsigned_mismatch(batch: Array, scale: PixelScale) -> int | None:
    is_training_type = batch.dtype.name in scale.dtypes
    if scale.significant_bits and is_training_type:
        return _find_above(batch, 2 * 2**scale.significant_bits)
    if scale.significant_bits or scale.white_level is None:
        return next((index for index, image in enumerate(batch) if image.any()), None)
    is_own_uint16 = batch.itemsize == 2 and (is_training_type or scale.white_level == 65535)
    if batch.itemsize == 1 or is_own_uint16:
        return None
    peaks = batch.max(axis=(1, 2, 3)).tolist()
    return next((i for i, peak in enumerate(peaks) if _is_underfilled(batch[i], peak)), None)


def _find_signed_mismatch(batch: Array, scale: PixelScale) -> int | None:
    minimum, maximum = get_training_range(scale)
    if scale.white_level is None:
        # Physical data has any magnitude, but zero-centred data excludes large nonnegative images.
        is_centred = minimum < -_OVERSHOOT * maximum < 0
        return _find_above(batch, 4 * maximum, nonnegative_only=True) if is_centred else None
    if maximum > 1:
        for index, peak in enumerate(batch.max(axis=(1, 2, 3)).tolist()):
            if 0 < peak <= 1 + _OVERSHOOT and _is_fractional(batch[index]):
                return index
    return _find_above(batch, 4 if maximum == 1 else 2 * maximum)


def _find_above(batch: Array, limit: float, nonnegative_only: bool = False) -> int | None:
    """Return the index of the first image that exceeds `limit` by more than outliers."""
    for index, peak in enumerate(batch.max(axis=(1, 2, 3)).tolist()):
        if limit < peak < math.inf and not (nonnegative_only and batch[index].min() < 0):
            excess_count = np.count_nonzero(batch[index] > np.float64(limit))
            if excess_count > _OUTLIER_FRACTION * np.count_nonzero(batch[index]):
                return index
    return None


def _is_fractional(image: Array) -> bool:
    if image.dtype.kind != "f":
        return False
    # The first row nearly always decides, which avoids a pass over a large image.
    return any(bool((part != np.rint(part)).any()) for part in (image[..., 0, :], image))


def _is_underfilled(image: Array, peak: float) -> bool:
    if image.itemsize == 2:  # 257 times an 8-bit image is its exact 16-bit form
        return 0 < peak < 2**14 and bool((image % 257).any())
    return image.itemsize > 2 and 0 < peak < 2**16


def _is_unit_range(image: PixelStatistics) -> bool:
    return image.is_fractional and image.maximum <= 1 + _OVERSHOOT


def _infer_white_level(images: Sequence[PixelStatistics]) -> int | None:
    """Return the white level of floats or signed integers, or None for physical data."""
    minimum, maximum = min(x.minimum for x in images), max(x.maximum for x in images)
    level = next((level for level in _WHITE_LEVELS if maximum <= level * (1 + _OVERSHOOT)), None)
    if minimum < -_OVERSHOOT * maximum or maximum < 1e-3:
        return None
    if level == 1:
        return level
    if maximum < 16 and any(x.is_fractional for x in images):
        return 1 if maximum <= 2 else None
    return None if any(map(_is_unit_range, images)) else level


def _find_conflict(images: Sequence[PixelStatistics]) -> Sequence[PixelStatistics]:
    """Return two images at different scales, or an empty sequence."""
    declared = [x for x in images if x.dtype.kind in "bu"]
    undeclared = [x for x in images if x.dtype.kind not in "bu"]
    if declared and (outside := [x for x in undeclared if x.maximum > 2 or x.minimum < -0.5]):
        return declared[0], outside[0]
    # A dark image is no conflict if there are brighter images of its dtype.
    filled_dtypes = {x.dtype for x in images if not x.is_underfilled}
    if underfilled := [x for x in declared if x.dtype not in filled_dtypes]:
        other = next((x for x in images if x.dtype != underfilled[0].dtype), None)
        if other:
            return underfilled[0], other
    if any(x.minimum < -_OVERSHOOT * x.maximum for x in undeclared):
        return ()
    # Physical data may span these magnitudes too, but without a gap between them.
    unit_range = [x for x in undeclared if _is_unit_range(x)]
    others = [x for x in undeclared if not _is_unit_range(x)]
    display_images = [x for x in others if x.mean > 4 and 16 <= x.maximum <= _WHITE_LEVELS[-1]]
    if unit_range and len(display_images) > 0.9 * len(others):
        return unit_range[0], display_images[0]
    # Two bit depths in one type: the peaks of a quarter of the images are near each white level.
    candidates = undeclared or [x for x in declared if x.dtype.itemsize == 2]
    clusters = ([x for x in candidates if w / 2 < x.maximum <= w] for w in (255, 4095, 65535))
    large = [cluster[0] for cluster in clusters if len(cluster) >= max(2, len(images) / 4)]
    return large[:2] if len(large) > 1 else ()


def _describe_values(dtype: np.dtype[np.generic], minimum: float, maximum: float) -> str:
    return f"{dtype.name} in {minimum:.5g}..{maximum:.5g}"


def _describe_scale(scale: PixelScale) -> str:
    """Return the description of `scale`, and how to convert an image to it."""
    minimum, maximum = scale.range
    if bit_count := scale.significant_bits:
        values = f"{scale.dtypes[0]} in 0..{2**bit_count - 1}"
        return f"{bit_count}-bit data, {values}; rescale the image to {values}, or fit again"
    if scale.white_level is None:
        return (
            f"{' and '.join(scale.dtypes)} in {minimum:.5g}..{maximum:.5g}, with no white level;"
            " convert the image to floats in the units of the training data, or fit again"
        )
    return (
        f"images in 0..{maximum:g}; rescale the image to floats in 0..{maximum:g}, or to the full"
        " range of uint8 (0..255) or uint16 (0..65535)"
    )
