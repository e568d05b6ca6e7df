"""Times the scattering covariances of one periodic field against the same formulas in `torch.fft`.

python -m benchmarks.covariances
"""

from functools import partial

import numpy as np

from benchmarks.implementations import Case
from benchmarks.timing import print_header, print_row, time_implementations

CASES = [Case((1, 1, 256, 256), 7, 4), Case((1, 1, 96, 80), 4, 6), Case((1, 1, 640, 768), 6, 4)]


def generate_field(case):
    """Return a lognormal field (H, W) whose logarithm has the power spectrum k**-2."""
    shape = case.batch[2:]
    frequencies = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1]))
    noise = np.random.default_rng(0).standard_normal(shape)
    gaussian = np.fft.ifft2(np.fft.fft2(noise) / (frequencies + 1 / max(shape))).real
    return np.exp(gaussian / gaussian.std()).astype(np.float32)


def compile_network(case):
    import scatgraph

    return scatgraph.compile(case.spec(kind="covariance") | {"boundary": "periodic"})


def build_scatgraph(case):
    return partial(compile_network(case), generate_field(case))


def build_torch(case):
    import torch

    from benchmarks.covariance_baseline import TorchCovariances

    baseline = TorchCovariances(case.batch[2:], case.scales, case.orientations)
    return partial(torch.inference_mode()(baseline), torch.tensor(generate_field(case)))


if __name__ == "__main__":
    print_header("Case", "scatgraph", "torch.fft", "Ratio")
    for case in CASES:
        own_time, baseline_time = time_implementations([build_scatgraph, build_torch], case)
        ratio = baseline_time / own_time
        print_row(case, f"{own_time:.1f} ms", f"{baseline_time:.1f} ms", f"{ratio:.1f}")
