"""Generated defects and imaging variation, for validating a spec without real defects."""

import numpy as np
from scipy import fft, ndimage

KINDS = ("line", "thread", "spot", "stain", "blur", "contrast", "patch", "warp")
MARGIN = 4


def vary_imaging(image, rng):
    """Return `image` at another angle, zoom, focus and lighting, less `MARGIN` pixels a side."""
    # Interpolating the image at its own resolution would attenuate the finest scale.
    upsampled = 2 * fft.idctn(
        fft.dctn(image, norm="ortho"), s=2 * np.array(image.shape), norm="ortho"
    )
    upsampled = ndimage.gaussian_filter(upsampled, rng.uniform(0, 0.7))
    angle, zoom = np.radians(rng.uniform(-1.5, 1.5)), rng.uniform(0.99, 1.01)
    matrix = 2 * zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    shape = np.array(image.shape) - 2 * MARGIN
    offset = (np.array(upsampled.shape) - 1) / 2 - matrix @ (shape - 1) / 2
    result = ndimage.affine_transform(upsampled, matrix, offset, tuple(shape), mode="reflect")
    ramp = np.tensordot(rng.uniform(-0.08, 0.08, 2) / shape, np.indices(shape), 1)
    return result * rng.uniform(0.9, 1.1) * (1 + ramp - ramp.mean())


def add_defect(image, kind, rng):
    """Return `image` with one faint defect of a random size."""
    deviation, sign = image.std(), rng.choice([-1, 1])
    radius = np.exp(rng.uniform(np.log(5), np.log(45)))
    radii, angle = radius * rng.uniform(0.7, 1.4, 2), rng.uniform(0, np.pi)
    match kind:
        case "line":
            radii = rng.uniform(12, 60), rng.uniform(0.6, 1.5)
            defective = image + sign * rng.uniform(1, 2.5) * deviation
        case "thread":
            radii, angle = (rng.uniform(30, 200), rng.uniform(1.5, 4)), rng.choice([0, np.pi / 2])
            shifted = np.roll(image, rng.integers(2, 7, 2), (0, 1))
            smeared = ndimage.gaussian_filter1d(image, 3, axis=int(angle > 0))
            defective = (shifted if rng.random() < 0.5 else smeared) + sign * 0.4 * deviation
        case "spot":
            radii = rng.uniform(1.5, 4.5, 2)
            defective = image + sign * rng.uniform(2, 4) * deviation
        case "stain":
            defective = image + sign * rng.uniform(0.7, 1.8) * deviation
        case "blur":
            defective = ndimage.gaussian_filter(image, rng.uniform(0.7, 1.6))
        case "contrast":
            local_mean = ndimage.gaussian_filter(image, 8)
            defective = local_mean + (image - local_mean) * rng.uniform(1.5, 2.2) ** sign
        case "patch":
            defective = ndimage.rotate(image, rng.uniform(20, 160), reshape=False, mode="reflect")
        case "warp":
            field = ndimage.gaussian_filter(rng.normal(size=(2, *image.shape)), (0, 4, 4))
            coordinates = np.indices(image.shape) + rng.uniform(1.5, 3) * field / field.std()
            defective = ndimage.map_coordinates(image, coordinates, mode="reflect")
    opacity = draw_ellipse(image.shape, rng.uniform(0.04, 0.96, 2) * image.shape, radii, angle)
    return image + opacity * (defective - image)


def draw_ellipse(shape, center, radii, angle):
    """Return a soft-edged ellipse whose first radius lies at `angle` from the row axis."""
    rows, columns = np.indices(shape) - center[:, None, None]
    along = rows * np.cos(angle) + columns * np.sin(angle)
    across = columns * np.cos(angle) - rows * np.sin(angle)
    return np.exp(-np.log(2) * ((along / radii[0]) ** 2 + (across / radii[1]) ** 2) ** 2)
