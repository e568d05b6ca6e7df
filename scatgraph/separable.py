"""Factorises the weights of a dense convolution into those of a separable one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scatgraph.arrays import Floats
from scatgraph.errors import InputError


class Factors(NamedTuple):
    """The weights of a `separable_conv` layer.

    Attributes:
        depthwise: The filters, of shape (in * multiplier, 1, height, width).
        pointwise: The channel mixing weights, of shape (out, in * multiplier, 1, 1).
        error: The relative L2 error of their product against the dense weights.
    """

    depthwise: Floats
    pointwise: Floats
    error: float


def factorize(weight: ArrayLike, multiplier: int) -> Factors:
    """Approximate a dense convolution by a separable one, with a truncated SVD.

    Args:
        weight: The dense weights, of shape (out, in, height, width).
        multiplier: The number of filters for each input channel. The largest valid value,
            min(out, height * width), gives an exact factorisation.

    Returns:
        The depthwise and pointwise weights with the smallest L2 error, and that error.
    """
    dense = np.asarray(weight, float)
    if dense.ndim != 4 or not np.isfinite(dense).all():
        raise InputError(f"expected finite weights (out, in, height, width), not {dense.shape}")
    output_count, input_count, height, width = dense.shape
    full_rank = min(output_count, height * width)
    if multiplier not in range(1, full_rank + 1):
        raise InputError(f"the multiplier must be from 1 to {full_rank}, not {multiplier!r}")
    channel_matrices = dense.transpose(1, 0, 2, 3).reshape(input_count, output_count, -1)
    mixing_weights, singular_values, filters = np.linalg.svd(channel_matrices, full_matrices=False)
    mixing_weights = (mixing_weights * singular_values[:, None, :])[..., :multiplier]
    return Factors(
        filters[:, :multiplier].reshape(-1, 1, height, width),
        mixing_weights.transpose(1, 0, 2).reshape(output_count, -1, 1, 1),
        float(
            np.linalg.norm(singular_values[:, multiplier:]) / (np.linalg.norm(singular_values) or 1)
        ),
    )
