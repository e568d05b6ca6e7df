"""Draws the examples of a `per: position` head from the maps of the training images."""

from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Floats, Integers
from scatgraph.graph.groups import Group
from scatgraph.graph.resizing import get_image_extents
from scatgraph.learn.label_mask import UNLABELLED
from scatgraph.sampling.length import require_fixed
from scatgraph.spec import Linear, Nearest, Ridge
from scatgraph.spec.layers import BaseLayer

# Neighbouring positions are nearly equal, so larger samples gain little.
_MAX_POSITIONS = 1 << 17
_MIN_POSITIONS_PER_IMAGE = 32
# `nearest` stores its examples, and the time of an SVM grows faster than their number.
_MAX_POSITIONS_BY_LAYER: dict[type[BaseLayer], int] = {
    Nearest: 1 << 11,
    Linear: 1 << 14,
    Ridge: 1 << 14,  # a spline has 1,024 coordinates for each position
}


class Positions(NamedTuple):
    """The positions drawn from one image, in row-major order."""

    vectors: Floats  # (position, feature)
    labels: Integers


def get_position_quota(image_count: int) -> int:
    """Return the number of positions that each of `image_count` images contributes."""
    return max(_MIN_POSITIONS_PER_IMAGE, _MAX_POSITIONS // image_count)


def sample_positions(maps: Floats, labels: Integers, quota: int) -> Positions:
    """Return up to `quota` positions of `maps`, (feature, row, column), that have a label."""
    labelled = np.flatnonzero(labels != UNLABELLED)
    indices = labelled[_sample_by_class(labels.ravel()[labelled], quota)]
    return Positions(maps.reshape(len(maps), -1)[:, indices].T.copy(), labels.ravel()[indices])


def limit_positions(layer: BaseLayer, labels: Integers) -> Integers:
    """Return the indices of the positions, with `labels`, that `layer` is fitted on."""
    return _sample_by_class(labels, _MAX_POSITIONS_BY_LAYER.get(type(layer), len(labels)))


def find_nearest_positions(maps: Group, image_shape: tuple[int, ...]) -> list[Integers]:
    """Return the row of `maps` that is nearest to each row of the image, and likewise columns."""
    grid, cells = maps.require_grid(), []
    for axis, extent, length in zip(grid, get_image_extents(maps), image_shape, strict=True):
        pixels = (np.arange(length) + 0.5) * require_fixed(extent) / length - 0.5
        cells.append(np.rint((pixels - axis.first) / axis.stride).clip(0, axis.count - 1))
    return [each.astype(int) for each in cells]


def pool_labels(mask: Integers, maps: Group) -> Integers:
    """Return the most common label among the pixels of `mask` that are nearest each position.

    Unlabelled pixels do not count, so a stroke that is thinner than the stride is not lost.
    """
    grid, (rows, columns) = maps.require_grid(), find_nearest_positions(maps, mask.shape)
    positions = rows[:, None] * grid.columns.count + columns
    labels, max_counts = np.full(grid.shape, UNLABELLED), np.zeros(grid.shape, int)
    for label in np.setdiff1d(mask, [UNLABELLED]):
        counts = np.bincount(positions[mask == label], minlength=labels.size).reshape(grid.shape)
        labels[counts > max_counts] = label
        max_counts = np.maximum(max_counts, counts)
    return labels


def _sample_by_class(labels: Integers, count: int) -> Integers:
    """Return `count` sorted indices, shared among the classes as equally as their sizes allow."""
    order = np.random.default_rng(0).permutation(len(labels))
    ranks = np.empty(len(labels), int)
    for label, size in zip(*np.unique(labels, return_counts=True), strict=True):
        ranks[order[labels[order] == label]] = np.arange(size)
    return np.sort(np.argsort(ranks, kind="stable")[:count])
