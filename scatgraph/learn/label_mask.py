"""The class of each pixel of an image, decoded on demand."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from scatgraph.arrays import Integers
from scatgraph.errors import InputError
from scatgraph.spec import Input

UNLABELLED = -1


@dataclass(frozen=True)
class LabelMask:
    """A mask's source, with the class index of each pixel value in it."""

    name: str
    decode: Callable[[], Integers]  # returns the pixel values, as (H, W)
    values: Integers  # the distinct pixel values, sorted
    class_indices: Integers  # for each of `values`; UNLABELLED if it has no class

    def read_class_indices(self) -> Integers:
        """Return the class index of each pixel, as (H, W)."""
        pixels = self.decode()
        positions = self.values.searchsorted(pixels).clip(max=len(self.values) - 1)
        if not np.array_equal(self.values[positions], pixels):
            raise InputError(f"{self.name} changed after it was first read")
        class_indices: Integers = self.class_indices[positions]
        return class_indices

    def remap_classes(self, new_indices: Integers) -> LabelMask:
        """Return this mask with each class index `i` replaced by `new_indices[i]`."""
        return replace(self, class_indices=np.append(new_indices, UNLABELLED)[self.class_indices])


def fit_mask(class_indices: Integers, input_spec: Input) -> Integers:
    """Return the mask `class_indices`, cropped or resized as `input_spec` does to its image."""
    if input_spec.shape is None or input_spec.shape == class_indices.shape:
        return class_indices
    height, width = input_spec.shape
    source_height, source_width = class_indices.shape
    if input_spec.fit == "crop":
        top, left = (source_height - height) // 2, (source_width - width) // 2
        return class_indices[top : top + height, left : left + width]
    nearest: Integers = class_indices[
        np.ix_(_map_pixels(height, source_height), _map_pixels(width, source_width))
    ]
    if (nearest != UNLABELLED).all():
        return nearest
    # A stroke that is thinner than a resized pixel still labels the pixels that it crosses.
    rows, columns = np.nonzero(class_indices != UNLABELLED)
    crossed = np.full_like(nearest, UNLABELLED)
    crossed[_map_pixels(source_height, height)[rows], _map_pixels(source_width, width)[columns]] = (
        class_indices[rows, columns]
    )
    return np.where(nearest == UNLABELLED, crossed, nearest)


def _map_pixels(length: int, other_length: int) -> Integers:
    """Return the pixel of an axis of `other_length` that holds each of `length` pixel centres."""
    return np.asarray((2 * np.arange(length) + 1) * other_length // (2 * length))
