"""Learned convolutions, dense and separable."""

from collections.abc import Iterator

import numpy as np

from scatgraph.backends.tensor.ir.tensor import Tensor
from scatgraph.backends.tensor.lowering.candidate import LoweringCandidate
from scatgraph.backends.tensor.lowering.value import LoweredValue
from scatgraph.sampling.grid import COLUMN, PLANE, ROW
from scatgraph.steps.types import CHANNEL

_TAP_AXES = ("row_tap", "column_tap")


def generate_correlation_candidates(
    image: Tensor, weights: list[Tensor], strides: tuple[int, int]
) -> Iterator[LoweringCandidate]:
    def make_candidate(result: Tensor, strategy: str, detail: str) -> LoweringCandidate:
        return LoweringCandidate.from_value(
            LoweredValue(result.rename(out=CHANNEL)), strategy, detail
        )

    patches = _extract_patches(image, weights[0], strides)
    dense, strategy = weights[0], "dense"
    if len(weights) == 2:
        filter_sizes = {
            CHANNEL: image.get_size(CHANNEL),
            "copy": dense.get_size("filter") // image.get_size(CHANNEL),
        }
        depthwise = weights[0].split("one").split("filter", **filter_sizes)
        pointwise = weights[1].split("one").split("other").split("filter", **filter_sizes)
        result = patches.contract(depthwise, *_TAP_AXES).contract(pointwise, *filter_sizes)
        yield make_candidate(result, "separate", "each channel, then across channels")
        dense, strategy = depthwise.contract(pointwise, "copy"), "merged"

    yield make_candidate(
        patches.contract(dense, CHANNEL, *_TAP_AXES), strategy, "a product with patches"
    )
    if image.cost_model.supports_convolution:
        kernel = dense.rename(row_tap=ROW, column_tap=COLUMN)
        yield make_candidate(
            image.correlate(kernel, PLANE, strides, [CHANNEL]), strategy, "one convolution"
        )


def _extract_patches(image: Tensor, weights: Tensor, strides: tuple[int, int]) -> Tensor:
    for axis, tap, stride in zip(PLANE, _TAP_AXES, strides, strict=True):
        starts = np.arange(0, image.get_size(axis) - weights.get_size(tap) + 1, stride)
        sizes = {tap: weights.get_size(tap), axis: len(starts)}
        image = image.take(axis, np.arange(sizes[tap])[:, None] + starts, **sizes)
    return image
