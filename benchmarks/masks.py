"""Measures the bias of S1 and S2 on random fields of which 15% is masked.

Run `python -m benchmarks.masks`. Each row is a sequence of scales, averaged over orientations.
"""

import itertools
from typing import NamedTuple

import numpy as np

import scatgraph

MASKED_FRACTION = 0.15
# The exponent of the power spectrum, and the standard deviation of the logarithm, if it has one.
FIELD_KINDS = {
    "white": (0, 0),
    "gaussian": (-2, 0),
    "steep": (-11 / 3, 0),
    "lognormal": (-2.5, 0.7),
}
BATCH_SIZE = 16


class Error(NamedTuple):
    """Differences from the unmasked coefficient, relative to its mean."""

    bias: float
    standard_error: float  # of `bias`
    zero_fill_bias: float  # with zeros in the holes, and no weight


def generate_field(generator, side, kind):
    exponent, log_deviation = FIELD_KINDS[kind]
    radius = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    radius[0, 0] = 1
    spectrum = np.fft.rfft2(generator.standard_normal((side, side))) * radius ** (exponent / 2)
    field = np.fft.irfft2(spectrum)
    field = (field - field.mean()) / field.std()
    return (np.exp(log_deviation * field) if log_deviation else field).astype(np.float32)


def generate_mask(generator, side, radii):
    """Return False in discs at random positions. Each of `radii` masks about the same area."""
    is_valid, positions = np.ones((side, side), bool), np.arange(side)
    for count, radius in enumerate(sorted(radii, reverse=True), 1):
        while 1 - is_valid.mean() < MASKED_FRACTION * count / len(radii):
            rows, columns = (positions - generator.uniform(0, side, (2, 1))) % side - side / 2
            is_valid &= rows[:, None] ** 2 + columns**2 > radius**2
    return is_valid


def measure_bias(kind, side, scales, radii, field_count, orientations=4):
    """Return the `Error` of each sequence of scales, over `field_count` fields and masks."""
    layer = {"op": "scattering", "scales": scales, "orientations": orientations}
    plain, weighted = (
        scatgraph.compile(
            {
                "input": {"weight": takes_weight},
                "boundary": "periodic",
                "layers": [{**layer, "average": "global", "min_order": 1}],
            }
        )
        for takes_weight in (False, True)
    )
    generator, batches = np.random.default_rng(0), []
    for _ in range(field_count // BATCH_SIZE):
        fields = np.array([generate_field(generator, side, kind) for _ in range(BATCH_SIZE)])
        masks = np.array([generate_mask(generator, side, radii) for _ in range(BATCH_SIZE)])
        batches.append([plain(fields), weighted(fields, weight=masks), plain(fields * masks)])
    features, errors = np.concatenate(batches, axis=1), {}
    for j1, j2 in dict.fromkeys((path["j1"], path["j2"]) for path in plain.paths):
        unmasked, masked, zero_filled = features[..., plain.paths.where(j1=j1, j2=j2)].mean(axis=-1)
        differences = (masked - unmasked) / unmasked.mean()
        errors[f"S1({j1})" if j2 is None else f"S2({j1},{j2})"] = Error(
            differences.mean(),
            differences.std() / np.sqrt(len(differences)),
            zero_filled.mean() / unmasked.mean() - 1,
        )
    return errors


def main():
    for orientations, radii in itertools.product((4, 8), [(2, 4, 8, 16), (8, 16, 32)]):
        print(f"\n256x256, {orientations} orientations, holes of radius {radii}")
        print("bias in % ± its standard error (bias with zeros in the holes)")
        columns = [measure_bias(kind, 256, 5, radii, 256, orientations) for kind in FIELD_KINDS]
        print(" " * 8, *(f"{kind:>19}" for kind in FIELD_KINDS))
        for name in columns[0]:
            cells = ("{:+.1f} ± {:.1f} ({:+.0f})".format(*100 * np.array(x[name])) for x in columns)
            print(f"{name:8}", *(f"{cell:>19}" for cell in cells))


if __name__ == "__main__":
    main()
