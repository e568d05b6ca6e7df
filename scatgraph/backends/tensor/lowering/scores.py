"""Lowers the fitted heads. Each reduces the axis `feature`, and keeps the batch and the plane."""

import math
from collections.abc import Callable

from scatgraph.backends.tensor.ir.tensor import Tensor
from scatgraph.steps.ops import MEAN_EVIDENCE_WEIGHT, SPLINE_OFFSET, HeadKind
from scatgraph.steps.types import LABEL

# A GPU accumulates sequentially, so longer float32 sums are split into blocks to keep precision.
_MAX_SUM_LENGTH = 4096
# P(known) stays this far from 0, so that the classes keep their order, and a few times as far from
# 1, so that rounding never takes the sum of the probabilities above 1.
_MIN_PROBABILITY = 2**-20


def compute_linear_scores(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _compute_dot_products(features, weight) + bias


def compute_subspace_scores(
    features: Tensor, unit: Tensor, means: Tensor, bases: Tensor, shared_basis: Tensor | None = None
) -> Tensor:
    points = (
        features / unit
        if shared_basis is None
        else _compute_residuals(features / unit, shared_basis)
    )
    return _compute_squared_norm(_compute_residuals(points - means, bases)).apply("sqrt") * (
        unit * -1.0
    )


def _compute_residuals(points: Tensor, basis: Tensor) -> Tensor:
    # Subtract the vectors: a difference of squared norms would suffer from cancellation.
    # The negated basis is a separate constant: OpenVINO confuses a square one with its transpose.
    return points + _compute_dot_products(points, basis).contract(basis * -1.0, "component")


def compute_nearest_scores(
    features: Tensor, unit: Tensor, center: Tensor, examples: Tensor, members: Tensor
) -> Tensor:
    """Return negated distances. `examples` are already centred and divided by `unit`."""
    offsets = (features - center) / unit
    similarities = _compute_similarities(offsets, examples)
    max_similarities = similarities.take("example", members, **members.fixed_sizes).max("member")
    return _compute_distances(offsets, max_similarities) * (unit * -1.0)


def compute_mahalanobis_distances(
    features: Tensor, mean: Tensor, scale: Tensor, basis: Tensor, centers: Tensor
) -> Tensor:
    points = _compute_residuals((features - mean) / scale, basis)
    return _compute_distances(points, _compute_similarities(points, centers).max("example"))


def compute_spline_values(
    features: Tensor, mean: Tensor, scale: Tensor, centers: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """Return a weighted sum of the distances to `centers`, each to the power 1.5."""
    points = (features - mean) / scale
    squares = _compute_similarities(points, centers) * -1.0 + _compute_squared_norm(points)
    distances = (squares.apply("relu") + SPLINE_OFFSET).apply("sqrt")
    return (distances * distances.apply("sqrt")).contract(weight, "example") + bias


def _compute_similarities(points: Tensor, examples: Tensor) -> Tensor:
    """Return the squared norm of each point, less its squared distance to each example."""
    return _compute_dot_products(points, examples) * 2.0 - _compute_squared_norm(examples)


def _compute_distances(points: Tensor, similarities: Tensor) -> Tensor:
    return ((similarities - _compute_squared_norm(points)) * -1.0).apply("relu").apply("sqrt")


def compute_distance_probabilities(scores: Tensor, floor: Tensor, *logistic: Tensor) -> Tensor:
    """Calibrate negated distances, as `scatgraph.learn.calibration` describes."""
    evidence = (scores.rename(feature=LABEL) * -1.0 + floor).apply("log") * -1.0
    mean = evidence.sum(LABEL, MEAN_EVIDENCE_WEIGHT / evidence.get_size(LABEL))
    return _compute_probabilities(evidence, mean, *logistic)


def compute_margin_probabilities(scores: Tensor, limit: Tensor, *logistic: Tensor) -> Tensor:
    """Calibrate linear scores. One beyond `limit` is an extrapolation, and so is unfamiliar."""
    evidence = scores.rename(feature=LABEL)
    excess = (evidence.apply("abs").max(LABEL) - limit).apply("relu")
    return _compute_probabilities(evidence, excess * 2.0, *logistic)


def _compute_probabilities(
    evidence: Tensor, penalty: Tensor, sharpness: Tensor, slope: Tensor, offset: Tensor
) -> Tensor:
    maximum = evidence.max(LABEL)
    weights = ((evidence - maximum) * sharpness).apply("exp")
    log_odds = (maximum - penalty) * slope + offset
    # In this form of the logistic function, no exponent is positive, so none overflows.
    exponents = (log_odds * -1.0).apply("relu") * -1.0, log_odds.apply("abs") * -1.0
    known = exponents[0].apply("exp") / (exponents[1].apply("exp") + 1.0)
    known = known * (1 - 4 * _MIN_PROBABILITY) + _MIN_PROBABILITY
    return weights * (known / weights.sum(LABEL))


def _compute_dot_products(points: Tensor, vectors: Tensor) -> Tensor:
    return (
        _split_feature_blocks(points)
        .contract(_split_feature_blocks(vectors), "feature")
        .sum("block")
    )


def _compute_squared_norm(points: Tensor) -> Tensor:
    return _split_feature_blocks(points * points).sum("feature").sum("block")


def _split_feature_blocks(points: Tensor) -> Tensor:
    feature_count = points.get_size("feature")
    max_block_count = math.isqrt(feature_count) if feature_count > _MAX_SUM_LENGTH else 1
    block_count = max(
        divisor for divisor in range(1, max_block_count + 1) if feature_count % divisor == 0
    )
    return points.split("feature", block=block_count, feature=feature_count // block_count)


HEADS: dict[HeadKind, Callable[..., Tensor]] = {
    "linear": compute_linear_scores,
    "regression": compute_linear_scores,
    "spline": compute_spline_values,
    "subspace": compute_subspace_scores,
    "nearest": compute_nearest_scores,
    "mahalanobis": compute_mahalanobis_distances,
    "distance probability": compute_distance_probabilities,
    "margin probability": compute_margin_probabilities,
}
