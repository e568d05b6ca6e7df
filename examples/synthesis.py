"""Reconstructs images and synthesises textures from their coefficients, by gradient descent.

python examples/synthesis.py [ITERATIONS]        writes synthesis.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import scatgraph

IMAGE_SIZE = 64
CONFIGURATIONS = {
    "from local coefficients": {"scales": 2},
    "from global, order 1": {"scales": 4, "average": "global", "order": 1},
    "from global, order 2": {"scales": 4, "average": "global"},
}


def generate_images():
    """Return two periodic images: one of thin scratches and one of round spots."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices((IMAGE_SIZE, IMAGE_SIZE))
    scratches, spots = np.zeros((2, IMAGE_SIZE, IMAGE_SIZE))
    for top, left, angle in rng.random((14, 3)) * (IMAGE_SIZE, IMAGE_SIZE, np.pi):
        row_offset, column_offset = (
            (offset + IMAGE_SIZE / 2) % IMAGE_SIZE - IMAGE_SIZE / 2
            for offset in (rows - top, columns - left)
        )
        longitudinal = row_offset * np.cos(angle) + column_offset * np.sin(angle)
        transverse = column_offset * np.cos(angle) - row_offset * np.sin(angle)
        scratches = np.maximum(
            scratches, np.exp(-((transverse / 1.2) ** 2) - (longitudinal / 12) ** 4)
        )
        spots = np.maximum(spots, np.exp(-((np.hypot(row_offset, column_offset) / 3) ** 4)))
    return np.rint(255 * np.stack([scratches, spots])).astype(np.uint8)


iteration_count = int(sys.argv[1]) if len(sys.argv) > 1 else 300
originals = generate_images()
panels = {"original": originals / 255}
for name, layer_fields in CONFIGURATIONS.items():
    spec = {"boundary": "periodic", "layers": [{"op": "scattering", **layer_fields}]}
    # Without the moments, the images show what the coefficients alone determine.
    panels[name] = [
        scatgraph.synthesize(spec, image, iterations=iteration_count, match_moments=False)
        for image in originals
    ]
    net = scatgraph.compile(spec)
    error = np.linalg.norm(net(panels[name]) - net(originals)) / np.linalg.norm(net(originals))
    print(f"{name}: the coefficients differ by {error:.3f}")

figure = Figure(figsize=(9, 4.8), layout="constrained")
for column, (name, images) in zip(figure.subplots(2, 4).T, panels.items(), strict=True):
    column[0].set_title(name, fontsize=11)
    for axes, image in zip(column, images, strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
        axes.set_axis_off()
figure.savefig("synthesis.png", dpi=80)
