"""Reads and preprocesses the image whose features synthesis matches."""

from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from scatgraph.arrays import Floats
from scatgraph.errors import InputError
from scatgraph.inputs.image_sources import normalize_collection, read_images
from scatgraph.inputs.pixel_scale import match_pixel_scale
from scatgraph.inputs.preprocessing import (
    BadImageError,
    Images,
    find_large_offsets,
    preprocess_chunk,
)
from scatgraph.inputs.weighting import preprocess_weighted_chunk, separate_weight
from scatgraph.runtime.model_definition import ModelDefinition

# Outside this range of magnitudes, powers and their cotangents can leave the range of float32.
_FLOAT32_MAGNITUDES = 1e-6, 1e6


class Target(NamedTuple):
    image: Floats  # (C, H, W), as the graph takes it; a missing pixel has its nearest valid value
    weight: Floats | None  # (1, H, W), if any pixel is missing
    white_level: float | None  # of `image`, if it was unsigned pixels

    @property
    def needs_float64(self) -> bool:
        lower, upper = _FLOAT32_MAGNITUDES
        magnitudes = np.abs(self.image).max(axis=(1, 2))
        is_extreme = (magnitudes > 0) & ((magnitudes < lower) | (magnitudes > upper))
        return bool(is_extreme.any() or len(find_large_offsets(self.image[None], "float32")))


def read_target(images: Images, definition: ModelDefinition) -> Target:
    """Return the only image of `images`, preprocessed for `definition`."""
    expected, pixel_scale = definition.spec.input, definition.parameters.pixel_scale
    sources = list(islice(read_images(normalize_collection(images), expected), 2))
    if len(sources) != 1:
        found = f"several: {sources[0].name}, {sources[1].name}, ..." if sources else "none"
        raise InputError(f"synthesis takes one image, but found {found}")
    batch, white_level = sources[0].pixels[None], None
    if batch.dtype.kind in "bu":
        white_level = (pixel_scale.white_level if pixel_scale else None) or 1
    try:
        batch, weight = separate_weight(batch, ()) if expected.weight else (batch, None)
        batch = match_pixel_scale(batch, pixel_scale, "float64")
        if weight is None or weight.all():
            return Target(preprocess_chunk(batch, 0, expected, "float64")[0], None, white_level)
        batch, weight = preprocess_weighted_chunk(batch, weight, 0, expected, "float64")
    except BadImageError as error:
        raise error.with_source_name([sources[0].name]) from None
    rows, columns = ndimage.distance_transform_edt(
        weight[0, 0] == 0, return_distances=False, return_indices=True
    )
    return Target(batch[0][:, rows, columns], weight[0], white_level)
