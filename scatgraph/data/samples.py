"""Generates synthetic texture images for tutorials and tests."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from scatgraph.arrays import Array, Floats

# The mean diameter of a pebble at a zoom of 1, in pixels.
PEBBLE_SIZE = 15
# The period of the noise, in lattice steps.
_NOISE_PERIOD = 64


def textures(
    per_class: int, side: int = 96, seed: int = 0, turned: bool = True
) -> tuple[Array, Array]:
    """Generate labelled texture images.

    Args:
        per_class: The number of images of each class.
        side: The height and width of each image.
        seed: The seed of the random number generator.
        turned: Whether to rotate each image by a random angle.

    Returns:
        The grey uint8 images, of shape (N, side, side), and their class names.
    """
    random = np.random.default_rng(seed)
    labels = np.repeat(list(CLASSES), per_class)
    angles = random.uniform(0, 2 * np.pi, len(labels)) * turned
    images = [
        render_texture(k, (side, side), a, random) for k, a in zip(labels, angles, strict=True)
    ]
    return np.array(images, np.uint8).reshape(-1, side, side), labels


def generate_collage(shape: tuple[int, int]) -> Array:
    """Return a grey uint8 image of `shape`, with a different texture in each quadrant."""
    random = np.random.default_rng(0)
    angles = {"bricks": 0, "wood": np.pi / 4, "ripples": np.pi / 2, "pebbles": 0}
    quadrants = [render_texture(kind, shape, angle, random) for kind, angle in angles.items()]
    rows, columns = np.indices(shape)
    return np.choose(2 * (2 * rows // shape[0]) + 2 * columns // shape[1], quadrants)


def render_texture(
    kind: str, shape: tuple[int, int], angle: float, random: Generator, zoom: float | None = None
) -> Array:
    """Return the texture `kind` at `angle`, with a random offset, exposure and noise.

    `zoom` is the magnification; by default, a random one near 1.
    """
    rows, columns = np.indices(shape) * (1 / zoom if zoom else random.uniform(0.9, 1.1))
    x = columns * np.cos(angle) + rows * np.sin(angle) + random.uniform(0, 100)
    y = rows * np.cos(angle) - columns * np.sin(angle) + random.uniform(0, 100)
    surface = CLASSES[kind](x, y, random) + 0.03 * random.standard_normal(shape)
    values = random.uniform(0.02, 0.15) + random.uniform(0.7, 0.85) * surface
    return np.asarray(np.round(255 * values.clip(0, 1)), np.uint8)


def generate_noise(x: Floats, y: Floats, random: Generator) -> Floats:
    """Return smooth noise with a standard deviation and a correlation length of about 1."""
    lattice = random.standard_normal((_NOISE_PERIOD, _NOISE_PERIOD))
    return np.asarray(ndimage.map_coordinates(lattice, [y, x], mode="grid-wrap"))


def _look_up_cells(x: Floats, y: Floats, table: Floats) -> Floats:
    """Return the entry of `table` for the unit square that contains each position."""
    return np.asarray(
        table[np.floor(y).astype(int) % _NOISE_PERIOD, np.floor(x).astype(int) % _NOISE_PERIOD]
    )


def _compute_edge_distance(position: Floats) -> Floats:
    return np.abs(position - np.round(position))


def _render_bricks(x: Floats, y: Floats, random: Generator) -> Floats:
    row_position = y / 11
    column_position = x / 26 + np.floor(row_position) / 2
    brightness = _look_up_cells(
        column_position, row_position, random.uniform(0.2, 0.55, (_NOISE_PERIOD, _NOISE_PERIOD))
    )
    coverage = (
        np.minimum(
            26 * _compute_edge_distance(column_position), 11 * _compute_edge_distance(row_position)
        )
        - 0.5
    ).clip(0, 1)
    return np.asarray(
        0.9 + coverage * (brightness + 0.04 * generate_noise(x / 2, y / 2, random) - 0.9)
    )


def _render_dots(x: Floats, y: Floats, random: Generator) -> Floats:
    row_position = y / 12
    distance = np.hypot(
        14 * _compute_edge_distance(x / 14 + np.round(row_position) / 2),
        12 * _compute_edge_distance(row_position),
    )
    coverage = (4 + 0.3 * generate_noise(x / 14, y / 14, random) - distance).clip(0, 1)
    return np.asarray(0.25 + 0.65 * coverage)


def _render_pebbles(x: Floats, y: Floats, random: Generator) -> Floats:
    """Return Voronoi cells, with one random centre in each unit square."""
    x, y = x / PEBBLE_SIZE, y / PEBBLE_SIZE
    centres = random.uniform(0.1, 0.9, (_NOISE_PERIOD, _NOISE_PERIOD, 2))
    distances = []
    for column_offset, row_offset in np.ndindex(3, 3):
        u, v = np.floor(x) + column_offset - 1, np.floor(y) + row_offset - 1
        centre = _look_up_cells(u, v, centres)
        distances.append(np.hypot(u + centre[..., 0] - x, v + centre[..., 1] - y))
    nearest, second = np.sort(distances, axis=0)[:2]
    return np.asarray(0.1 + np.tanh(5 * (second - nearest)) * (0.85 - 0.5 * nearest))


def _render_ripples(x: Floats, y: Floats, random: Generator) -> Floats:
    phase = y / 2 + 1.5 * generate_noise(x / 22, y / 26, random)
    return np.asarray(0.5 + 0.35 * np.sin(phase + 0.6 * np.sin(phase)))


def _render_weave(x: Floats, y: Floats, random: Generator) -> Floats:
    x, y = (np.pi * (u + 0.5 * generate_noise(x / 20, y / 20, random)) / 7 for u in (x, y))
    warp = np.abs(np.sin(x)) * (0.6 + 0.4 * np.sign(np.sin(x)) * np.sin(y))
    weft = np.abs(np.sin(y)) * (0.6 - 0.4 * np.sign(np.sin(y)) * np.sin(x))
    return np.asarray(0.9 * np.maximum(warp, weft))


def _render_wood(x: Floats, y: Floats, random: Generator) -> Floats:
    y = y + 3 * generate_noise(x / 60, y / 30, random)
    rings, fibres = generate_noise(x / 90, y / 5, random), generate_noise(x / 25, y / 1.4, random)
    return np.asarray(0.5 + 0.13 * rings + 0.12 * fibres)


# The brightness of each texture, from 0 to 1, at positions in pixels.
CLASSES: dict[str, Callable[[Floats, Floats, Generator], Floats]] = {
    "bricks": _render_bricks,
    "dots": _render_dots,
    "pebbles": _render_pebbles,
    "ripples": _render_ripples,
    "weave": _render_weave,
    "wood": _render_wood,
}
