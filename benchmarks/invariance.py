"""Measures how globally averaged features change when the image is rotated by any angle.

    python -m benchmarks.invariance

The texture is a sum of plane waves under a round window, so it rotates without interpolation.
"""

import numpy as np

import scatgraph
from benchmarks.timing import print_header, print_row

SIDE, DEGREES = 160, (5, 11.25, 22.5, 30, 45, 90)


def generate_texture(degrees, seed):
    """Return plane waves within 30 degrees of one direction, with equal energy in each octave."""
    rng = np.random.default_rng(seed)
    frequencies = np.geomspace(0.1, 2.5, 300)
    angles = np.radians(degrees + rng.uniform(-30, 30, len(frequencies)))
    phases = rng.uniform(0, 2 * np.pi, len(frequencies))
    rows, columns = np.indices((SIDE, SIDE))[..., None] - (SIDE - 1) / 2
    waves = np.cos(frequencies * (columns * np.cos(angles) + rows * np.sin(angles)) + phases)
    radius = np.hypot(rows, columns)[..., 0] / (0.4 * SIDE)
    return waves.sum(axis=-1) * np.exp(-(radius**6))


if __name__ == "__main__":
    images = np.array([[generate_texture(d, seed) for d in (0, *DEGREES)] for seed in range(4)])
    print_header("Kind", "Wavelet", *(f"{degrees}°" for degrees in DEGREES))
    for kind in ("translation", "separable", "joint"):
        for wavelet in ("morlet", "filter_bank"):
            layer = {"kind": kind, "wavelet": wavelet, "scales": 4, "min_order": 1}
            network = scatgraph.compile(
                {"layers": [{"op": "scattering", "average": "global"} | layer]}
            )
            features = np.array([network(rotated) for rotated in images])
            changes = np.linalg.norm(features[:, 1:] - features[:, :1], axis=-1)
            max_changes = (changes / np.linalg.norm(features[:, :1], axis=-1)).max(axis=0)
            print_row(kind, wavelet, *(f"{change:.1e}" for change in max_changes))
