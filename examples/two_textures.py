"""Two textures with equal separable and different joint scattering coefficients.

Both are a grid of horizontal wavelets and a grid of vertical ones. In the first the two grids
coincide, and in the second they are half a cell apart (Figure 4.3 of Sifre's thesis).

    python examples/two_textures.py [FIGURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import scatgraph

IMAGE_SIZE, CELL_SIZE, SCALE_COUNT = 64, 32, 3


def generate_textures():
    grid = np.zeros((IMAGE_SIZE, IMAGE_SIZE))
    grid[CELL_SIZE // 4 :: CELL_SIZE, CELL_SIZE // 4 :: CELL_SIZE] = 1
    wavelets = scatgraph.WaveletTransform((IMAGE_SIZE, IMAGE_SIZE), SCALE_COUNT, wavelet="cauchy")(
        grid
    ).wavelets
    horizontal, vertical = wavelets[1, [0, 4]].real
    return np.array([horizontal + vertical, horizontal + np.roll(vertical, CELL_SIZE // 2, (0, 1))])


def compute_features(kind):
    layer = {"op": "scattering", "kind": kind, "scales": SCALE_COUNT, "wavelet": "cauchy"}
    net = scatgraph.compile(
        {
            "boundary": "periodic",
            "oversampling": "full",
            "tolerance": 1e-6,
            "layers": [layer | {"average": "global"}],
        }
    )
    return net(generate_textures())


def compute_differences():
    pairs = {kind: compute_features(kind) for kind in ("separable", "joint")}
    return {kind: np.linalg.norm(a - b) / np.linalg.norm(a) for kind, (a, b) in pairs.items()}


def plot_features(output_path):
    figure, axes = plt.subplots(1, 4, figsize=(12, 3.2), layout="constrained")
    for axis, image, title in zip(axes, generate_textures(), ["aligned", "offset"], strict=False):
        limit = np.abs(image).max()
        axis.imshow(image, cmap="gray", vmin=-limit, vmax=limit)
        axis.set(title=title, xticks=[], yticks=[])
    for axis, kind in zip(axes[2:], ["separable", "joint"], strict=True):
        aligned, offset = compute_features(kind)
        axis.loglog(aligned, offset, ".")
        limits = aligned.max() / 300, aligned.max() * 2
        axis.set(
            title=f"{kind} features", xlabel="aligned", ylabel="offset", xlim=limits, ylim=limits
        )
    figure.savefig(output_path, dpi=80)


if __name__ == "__main__":
    for kind, difference in compute_differences().items():
        print(f"{kind}: the features differ by {difference:.1e}")
    plot_features(sys.argv[1] if len(sys.argv) > 1 else "two_textures.png")
