"""The limit on a tensor program's constants."""

import math

import numpy as np

from scatgraph.errors import SpecError
from scatgraph.steps import ops
from scatgraph.steps.graph import MAX_CONSTANT_BYTES, StepGraph


def check_constant_bytes(byte_count: int) -> None:
    if byte_count > MAX_CONSTANT_BYTES:
        raise SpecError(
            f"the network passes the limit of {MAX_CONSTANT_BYTES >> 30} GB of constants; use"
            " smaller images, less oversampling, or a wavelet of finite support, as `morlet` is"
        )


def estimate_min_constant_bytes(graph: StepGraph) -> int:
    """Return a lower bound from shapes alone, so that oversized networks are rejected early.

    Only weights and wavelets that span the whole signal have constants that grow with its area.
    Such a wavelet needs a factor for each frequency, and dense transforms along both axes.
    """
    entry_counts: dict[object, int] = {
        step.name: math.prod(step.type.shape) for step in graph.parameters
    }
    for step in graph.steps:
        if isinstance(step, ops.WaveletConvolution) and step.wavelet.bank.is_global(step.wavelet):
            bank = step.wavelet.bank
            band_fraction = bank.estimate_min_band_fraction(step.wavelet)
            band_sizes = [int(band_fraction * sampling.length) for sampling in step.samplings]
            # Orientations that are mirror images of each other share their factors.
            factor_count = (bank.orientations // 2 + 1) * math.prod(band_sizes)
            entry_counts[step.wavelet, step.samplings] = factor_count
            for sampling, band_size in zip(step.samplings, band_sizes, strict=True):
                entry_counts[sampling] = band_size * (sampling.length + sampling.count)
    return sum(entry_counts.values()) * np.dtype(graph.dtype).itemsize
