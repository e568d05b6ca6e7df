"""A scattering front end, a convolution factorized by SVD, and a linear classifier.

python examples/hybrid_network.py
"""

import tempfile
from pathlib import Path

import numpy as np

import scatgraph

rng = np.random.default_rng(0)
rows, columns = np.indices((32, 32))
labels = np.arange(60) % 3
angles, phases = labels[:, None, None] * np.pi / 3, rng.uniform(0, 7, (60, 1, 1))
images = np.cos(columns * np.cos(angles) + rows * np.sin(angles) + phases)
images += rng.standard_normal(images.shape)


def build_spec(convolution, *head):
    front_end = [{"op": "scattering", "scales": 2}, {"op": "standardize"}]
    dimensions = {"out_channels": 32, "kernel": 3, "padding": "same", "bias": False}
    layers = [*front_end, convolution | dimensions, {"op": "relu"}, {"op": "pool"}, *head]
    return {"input": {"shape": [32, 32]}, "layers": layers}


with tempfile.TemporaryDirectory() as directory:
    # Synthetic weights of low effective rank, like trained ones: the constant term dominates.
    weights_path = str(Path(directory, "weights.npz"))
    dense = rng.standard_normal((32, 81, 1, 1)) + 0.3 * rng.standard_normal((32, 81, 3, 3))
    np.savez(weights_path, weight=dense)
    dense_output = scatgraph.compile(build_spec({"op": "conv", "weights": weights_path}))(images)

    for multiplier in (1, 4, 9):
        depthwise, pointwise, error = scatgraph.factorize(dense, multiplier)
        np.savez(weights_path, depthwise=depthwise, pointwise=pointwise)
        separable = {"op": "separable_conv", "multiplier": multiplier, "weights": weights_path}
        output_error = np.linalg.norm(
            scatgraph.compile(build_spec(separable))(images) - dense_output
        )
        output_error /= np.linalg.norm(dense_output)
        print(
            f"multiplier {multiplier}: {depthwise.size + pointwise.size} weights for {dense.size},"
            f" which are off by {error:.2f}; outputs differ by {output_error:.1e}"
        )

    model = scatgraph.fit(build_spec(separable, {"op": "linear"}), images[:30], labels[:30])
    print(f"accuracy {np.mean(model.predict(images[30:]) == labels[30:]):.0%} on unseen images")
