"""A table of angle-averaged S1, S2 and S2/S1 for periodic fields, in physical units.

    python examples/physical_fields.py

S1 measures the fluctuations at each scale, and S2/S1 how intermittent they are.
"""

import numpy as np

import scatgraph

frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(256)] * 2)) + 1 / 256
white_noise = np.random.default_rng(0).standard_normal((256, 256))
gaussian = np.fft.ifft2(np.fft.fft2(white_noise) / frequencies).real
gaussian /= gaussian.std()
fields = {"gaussian": 1e-24 * gaussian, "lognormal": 1e-24 * np.exp(gaussian)}  # g/cm^3

net = scatgraph.compile(
    {
        "boundary": "periodic",
        "layers": [
            {"op": "scattering", "scales": 4, "min_order": 1, "average": "global"},
            {"name": "S", "op": "average", "space": "none", "angle": "all"},
            {"name": "ratio", "op": "normalize", "by": "parent"},
        ],
        "outputs": ["S", "ratio"],
    }
)

paths = net.paths["S"]
print(f"{'field':<10} j1 j2 {'S1':>10} {'S2':>10} {'S2/S1':>7}")
for name, field in fields.items():
    outputs = net(field)
    for channel in paths.where(order=2):
        j1, j2 = paths[channel]["j1"], paths[channel]["j2"]
        s1, s2 = outputs["S"][0, [*paths.where(order=1, j1=j1), channel]]
        ratio = outputs["ratio"][0, channel]
        print(f"{name:<10} {j1:>2} {j2:>2} {s1:10.3e} {s2:10.3e} {ratio:7.3f}")
