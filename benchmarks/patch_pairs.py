"""Scenes with known homographies, and pairs of corresponding patches from them.

A scene is a reference image and a list of (view, homography). Points are (x, y).
"""

import numpy as np
from PIL import Image
from scipy import linalg, ndimage

SIDE, CORNER_COUNT, SUPPRESSION_WINDOW = 64, 300, 21
# Concentric regions whose sizes differ by half an octave have an overlap error of 50%.
MAX_SIZE_ERROR_OCTAVES = 0.5
VIEW_COUNT, MOSAIC_SHAPE, TILE_SIDE = 5, (5, 6), 128


def read_oxford_scene(directory):
    reference, *views = (np.array(Image.open(directory / f"img{n}.png")) for n in range(1, 7))
    homographies = [np.loadtxt(directory / f"H1to{n}p") for n in range(2, 7)]
    return reference, list(zip(views, homographies, strict=True))


def generate_scene(image_paths, generator):
    """Return a mosaic of random images, and views of it with increasing distortion."""
    reference = np.block(
        [
            [np.array(Image.open(path).convert("L").resize((TILE_SIDE,) * 2)) for path in row]
            for row in generator.choice(image_paths, MOSAIC_SHAPE, replace=False)
        ]
    )
    strengths = np.linspace(0, 1, VIEW_COUNT + 1)[1:]
    return reference, [generate_view(reference, strength, generator) for strength in strengths]


def generate_view(reference, strength, generator):
    """Return `reference` after a random homography, blur and noise, and that homography."""
    zoom, angle, stretch, shear, *tilts = strength * generator.uniform(-1, 1, 6)
    centered, translation = np.eye(3), np.eye(3)
    logarithm = 0.5 * np.array([[zoom + stretch, shear - angle], [shear + angle, zoom - stretch]])
    centered[:2, :2], centered[2, :2] = linalg.expm(logarithm), np.divide(tilts, 3 * len(reference))
    translation[:2, 2] = np.divide(reference.shape[::-1], 2)
    homography = translation @ centered @ np.linalg.inv(translation)
    pixels = np.moveaxis(np.indices(reference.shape)[::-1], 0, -1)
    sources = apply_homography(np.linalg.inv(homography), pixels)
    view = interpolate_image(ndimage.gaussian_filter(reference, 0.5), sources)
    view = ndimage.gaussian_filter(view, 3 * strength * generator.uniform())
    return np.clip(view + generator.normal(0, 3, view.shape), 0, 255), homography


def detect_corners(image):
    """Return the strongest local maxima of the Harris response."""
    dy, dx = (ndimage.gaussian_filter(image / 255, 1.5, order) for order in ((1, 0), (0, 1)))
    xx, xy, yy = (ndimage.gaussian_filter(p, 3) for p in (dx * dx, dx * dy, dy * dy))
    response = xx * yy - xy**2 - 0.05 * (xx + yy) ** 2
    points = np.argwhere(response == ndimage.maximum_filter(response, SUPPRESSION_WINDOW))[:, ::-1]
    points = points[is_patch_inside(locate_upright_samples(points), image)]
    return points[np.argsort(-response[points[:, 1], points[:, 0]])[:CORNER_COUNT]]


def apply_homography(homography, points):
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[..., :2] / mapped[..., 2:]


def locate_upright_samples(points):
    """Return the positions (point, row, column, 2) of the pixels of a patch around each point."""
    offsets = np.moveaxis(np.indices((SIDE, SIDE))[::-1], 0, -1) - SIDE // 2
    return points[:, None, None] + offsets


def locate_unrectified_samples(points, homography, generator):
    """Return the positions of upright patches around the images of `points`."""
    return locate_upright_samples(np.rint(apply_homography(homography, points)))


def locate_rectified_samples(points, homography, generator):
    """Return the positions of patches under the local affine map, each with a random size error."""
    centers = points - 0.5  # `SIDE` is even, so the centre of a patch lies between pixels
    mapped = apply_homography(homography, centers)
    depths = centers @ homography[2, :2] + homography[2, 2]
    jacobians = (homography[:2, :2] - mapped[..., None] * homography[2, :2]) / depths[:, None, None]
    factors = 2 ** (MAX_SIZE_ERROR_OCTAVES * generator.uniform(-1, 1, len(points)))
    offsets = locate_upright_samples(points) - centers[:, None, None]
    return mapped[:, None, None] + np.einsum(
        "n,nij,nrcj->nrci", factors, jacobians, offsets, optimize=True
    )


PROTOCOLS = {"unrectified": locate_unrectified_samples, "rectified": locate_rectified_samples}


def is_patch_inside(samples, image):
    return ((samples >= 0) & (samples <= np.array(image.shape[::-1]) - 1)).all(axis=(1, 2, 3))


def interpolate_image(image, samples):
    return ndimage.map_coordinates(image, [samples[..., 1], samples[..., 0]], np.float32, order=1)


def extract_patch_pairs(scene, protocol):
    """Return, for each view, the reference's patches and the corresponding ones in the view."""
    reference, views = scene
    points, generator, pairs = detect_corners(reference), np.random.default_rng(0), []
    reference_patches = interpolate_image(reference, locate_upright_samples(points))
    for view, homography in views:
        samples = PROTOCOLS[protocol](points, homography, generator)
        is_visible = is_patch_inside(samples, view)
        pairs.append((reference_patches[is_visible], interpolate_image(view, samples[is_visible])))
    return pairs
