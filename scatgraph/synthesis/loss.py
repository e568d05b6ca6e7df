"""The losses of synthesis: weighted squared differences from the features of a target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from scatgraph.arrays import Array, Floats
from scatgraph.graph.paths import Paths

type ImagePullback = Callable[[Mapping[str, Array]], Floats]
# Maps an image (C, H, W) to its outputs, and to the map from their cotangents to its gradient.
type FeatureFunction = Callable[[Floats], tuple[dict[str, Array], ImagePullback]]
# Maps an image to a loss and its gradient.
type LossFunction = Callable[[Floats], tuple[float, Floats]]

_PROBE_COUNT, _PROBE_AMPLITUDE = 16, 0.05
_ROUNDING_PROBE_COUNT, _ROUNDING_PROBE_AMPLITUDE = 3, 1e-6
# A feature's scale is at least this many times its rounding error, so that noise is not fitted.
_ROUNDING_MARGIN = 1000


@dataclass(frozen=True)
class FeatureLoss:
    compute_features: FeatureFunction
    target_features: Mapping[str, Array]
    weights: Mapping[str, Floats]

    def __call__(self, image: Floats) -> tuple[float, Floats]:
        features, pull_back = self.compute_features(image)
        loss, cotangents = 0.0, {}
        for name, weight in self.weights.items():
            residual = np.subtract(features[name], self.target_features[name], dtype=float) * weight
            loss += float(np.vdot(residual, residual)) / 2
            cotangents[name] = residual * weight
        return loss, pull_back(cotangents)

    def scale_paths(self, factors: Mapping[str, Floats | float]) -> FeatureLoss:
        """Return the loss with the weight of each path of each output times its factor."""
        weights = {
            name: weight * np.reshape(factors[name], (-1, *[1] * (weight.ndim - 2)))
            for name, weight in self.weights.items()
        }
        return replace(self, weights=weights)


def build_feature_loss(
    compute_features: FeatureFunction,
    target: Floats,
    draw_noise: Callable[[], Floats],
    factors: Mapping[str, Floats | float],
) -> FeatureLoss:
    """Return the loss in which each path's gradient has a norm of about its entry of `factors`.

    That norm is estimated by perturbing `target` with the results of `draw_noise`. The loss then
    depends on neither the units nor the magnitudes of the features.
    """
    features, _ = compute_features(target)

    def measure_changes(probe_count: int, amplitude: float) -> dict[str, Floats]:
        sums = dict.fromkeys(features, np.zeros(()))
        for _ in range(probe_count):
            for name, values in compute_features(target + amplitude * draw_noise())[0].items():
                squares = np.subtract(values, features[name], dtype=float) ** 2
                sums[name] = sums[name] + squares.mean(tuple(range(2, values.ndim)), keepdims=True)
        return {name: np.sqrt(total / probe_count) for name, total in sums.items()}

    changes = measure_changes(_PROBE_COUNT, _PROBE_AMPLITUDE)
    rounding_errors = measure_changes(_ROUNDING_PROBE_COUNT, _ROUNDING_PROBE_AMPLITUDE)
    weights = {}
    for name, change in changes.items():
        scale = np.hypot(change, _ROUNDING_MARGIN * rounding_errors[name]) / _PROBE_AMPLITUDE
        weights[name] = 1 / np.where(scale > 0, scale, np.inf)
    return FeatureLoss(compute_features, features, weights).scale_paths(factors)


def balance_orders(paths: Paths) -> Floats:
    """Return a factor for each of `paths` that gives each order the same share of the loss.

    Order 0 alone sees the sign of the image, and the many higher paths would outweigh it.
    """
    orders = np.array([path["order"] for path in paths])
    counts = np.bincount(orders)
    return np.asarray(np.sqrt(counts.max() / counts[orders]))


def build_skewness_loss(
    target: Floats, draw_noise: Callable[[], Floats], factor: float
) -> FeatureLoss:
    """Return the loss on each channel's third moment, with a gradient norm of about `factor`."""
    mean, unit = target.mean(axis=(1, 2), keepdims=True), target.std() or 1

    def compute_moments(image: Floats) -> tuple[dict[str, Array], ImagePullback]:
        centered = (image - mean) / unit  # so that the cubes stay within range
        squares = centered**2

        def pull_back(cotangents: Mapping[str, Array]) -> Floats:
            return np.asarray(cotangents["moments"][0, :, None, None] * (3 / unit) * squares)

        return {"moments": (squares * centered).sum(axis=(1, 2))[None]}, pull_back

    return build_feature_loss(compute_moments, target, draw_noise, {"moments": factor})


def build_range_loss(target: Floats, white_level: float, factor: float) -> LossFunction:
    """Return a penalty on the pixels that are not between 0 and `white_level`."""
    unit = (target.std() or 1) / factor

    def compute_loss(image: Floats) -> tuple[float, Floats]:
        excess = (image - image.clip(0, white_level)) / unit
        return float(np.vdot(excess, excess)) / 2, excess / unit

    return compute_loss
