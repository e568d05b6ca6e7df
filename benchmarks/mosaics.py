"""Mosaics of textures with irregular borders, for measuring segmentation."""

import numpy as np
from scipy import ndimage

# The standard deviation and the correlation length of the borders' displacement, in pixels.
BORDER_DISPLACEMENT, BORDER_SMOOTHNESS = 4, 6
MIN_REGION_FRACTION = 0.1


def draw_regions(shape, region_count, rng):
    """Return the region index of each pixel: Voronoi cells of random centres, randomly warped."""
    while True:
        noise = rng.normal(size=(2, *shape))
        field = ndimage.gaussian_filter(noise, BORDER_SMOOTHNESS, axes=(1, 2))
        coordinates = np.indices(shape) + BORDER_DISPLACEMENT * field / field.std()
        centers = rng.uniform(size=(region_count, 2)) * shape
        regions = np.linalg.norm(coordinates - centers[..., None, None], axis=1).argmin(axis=0)
        areas = np.bincount(regions.ravel(), minlength=region_count)
        if areas.min() >= MIN_REGION_FRACTION * regions.size:
            return regions


def generate_mosaic(images, labels, classes, rng):
    """Return a mosaic of one random image of each of `classes`, and the label of each pixel."""
    indices = np.array([rng.choice(np.flatnonzero(labels == each)) for each in classes])
    regions = draw_regions(images.shape[1:], len(classes), rng)
    return np.choose(regions, images[indices]), labels[indices][regions]
