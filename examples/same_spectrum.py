"""Two textures with equal power spectra and different expected scattering coefficients.

    python examples/same_spectrum.py [FIGURE.png]

The first is sparse: scattered spots. The second has its Fourier moduli, and random phases.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage

import scatgraph

rng = np.random.default_rng(0)
spots = ndimage.gaussian_filter((rng.random((256, 256)) < 0.003) * 1.0, 1, mode="wrap")
phases = np.exp(1j * np.angle(np.fft.fft2(rng.standard_normal(spots.shape))))
textures = np.array([spots, np.fft.ifft2(abs(np.fft.fft2(spots)) * phases).real])

# The mean over one large image estimates the expectation.
net = scatgraph.compile(
    {"boundary": "periodic", "layers": [{"op": "scattering", "scales": 5, "average": "global"}]}
)
coefficients = net(textures)
representations = {
    "the power spectra": abs(np.fft.fft2(textures)) ** 2,
    "first-order coefficients": coefficients[:, net.paths.where(order=1)],
    "second-order coefficients": coefficients[:, net.paths.where(order=2)],
}
for name, (first, second) in representations.items():
    print(f"{name} differ by {np.linalg.norm(first - second) / np.linalg.norm(first):.2g}")

figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
for axis, texture, features, name in zip(
    axes, textures, coefficients, ["spots", "noise"], strict=False
):
    axis.imshow(texture, cmap="gray")
    axis.set(title=name, xticks=[], yticks=[])
    axes[2].semilogy(features[1:], label=name)
axes[2].set(title="expected scattering", xlabel="path")
axes[2].legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "same_spectrum.png", dpi=80)
