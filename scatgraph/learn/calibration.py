"""Fits the map from a classifier's scores to probabilities, on cross-validated scores.

P(class) = P(known) * softmax(sharpness * evidence), and P(known) is a logistic function of the
example's familiarity. The evidence is a margin, or minus the log of a distance. A training set
has no unknown examples, so each example also stands for one, with its own class's score removed.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax, logit

from scatgraph.arrays import Array, Floats, Integers
from scatgraph.errors import InputError
from scatgraph.spec import Calibrate
from scatgraph.steps.ops import MEAN_EVIDENCE_WEIGHT

# Added to distances, relative to the median, so that one close match does not give certainty.
_DISTANCE_FLOOR = 0.5
# The prior of the evidence's standard deviation, which counts as one example.
_PRIOR_SPREAD = 0.2
# The log of a slope, in units of the data's spread, has a normal prior of variance 1 around this
# or, with few examples, around less.
_LOG_SLOPE_PRIOR = 2.0
_MAX_LOGIT = 30.0


def fit_calibration(
    layer: Calibrate, scores: Floats, labels: Integers, are_distances: bool
) -> dict[str, Array]:
    """Return the parameters. `scores` is NaN for a class that an example's training folds lack."""
    is_scored = ~np.isnan(scores).all(axis=1)
    if not is_scored.any():
        raise InputError("the images are too few to cross-validate `calibrate`; add some")
    scores, labels = scores[is_scored].astype(float), labels[is_scored]
    if are_distances:
        floor = _DISTANCE_FLOOR * float(-np.nanmedian(scores)) or 1.0
        evidence, fields = -np.log(floor - scores), {"floor": floor}
    else:
        evidence, fields = scores, {"limit": 2 * float(np.nanmax(np.abs(scores)))}

    def compute_familiarity(rows: Floats) -> Floats:
        mean_weight = MEAN_EVIDENCE_WEIGHT * are_distances
        rows = rows[~np.isnan(rows).all(axis=1)]
        return np.asarray(np.nanmax(rows, axis=1) - mean_weight * np.nanmean(rows, axis=1))

    is_own_class = np.arange(scores.shape[1]) == labels[:, None]
    is_known = ~np.isnan(evidence[is_own_class])
    slope, offset = _fit_logistic(
        compute_familiarity(evidence[is_known]),
        compute_familiarity(np.where(is_own_class, np.nan, evidence)),
    )
    fields |= {
        "sharpness": _fit_sharpness(evidence, labels, np.flatnonzero(is_known)),
        "slope": slope if layer.unknown else 0,
        "offset": offset - logit(layer.unknown) if layer.unknown else _MAX_LOGIT,
    }
    return {key: np.array([value], float) for key, value in fields.items()}


def _fit_sharpness(evidence: Floats, labels: Integers, known_indices: Integers) -> float:
    spread = _estimate_spread(float(np.nanvar(evidence, axis=1).mean()), len(known_indices))
    logits = np.nan_to_num(evidence[known_indices] / spread, nan=-np.inf)
    is_own_class = np.arange(evidence.shape[1]) == labels[known_indices, None]

    def compute_loss(slope: float, _shift: float) -> float:
        return -float(log_softmax(slope * logits, axis=1)[is_own_class].sum())

    return _minimize_with_prior(compute_loss, len(known_indices))[0] / spread


def _fit_logistic(known: Floats, unknown: Floats) -> tuple[float, float]:
    """Return the slope and the offset of the log odds of `known`, if both are equally common."""
    spread = _estimate_spread(float(np.concatenate([known, unknown]).var()), len(known))
    center = float(np.quantile(unknown, 0.9))

    def compute_loss(slope: float, shift: float) -> float:
        known_odds, unknown_odds = (
            slope * ((each - center) / spread - shift) for each in (known, unknown)
        )
        return -float(log_expit(known_odds).sum() + log_expit(-unknown_odds).mean() * len(known))

    slope, shift = _minimize_with_prior(compute_loss, len(known))
    return slope / spread, -slope * (center / spread + shift)


def _estimate_spread(variance: float, count: int) -> float:
    return math.sqrt((count * variance + _PRIOR_SPREAD**2) / (count + 1))


def _minimize_with_prior(
    compute_loss: Callable[[float, float], float], count: int
) -> tuple[float, float]:
    """Return the most probable slope and shift. The prior keeps them finite on separable data."""

    def compute_objective(point: Floats) -> float:
        log_slope, shift = point
        prior = ((log_slope - _LOG_SLOPE_PRIOR * count / (count + 4)) ** 2 + shift**2) / 2
        return compute_loss(math.exp(log_slope), shift) + float(prior)

    bounds = (-10, 10), (-100, 100)
    log_slope, shift = minimize(compute_objective, [0.0, 0.0], bounds=bounds).x
    return math.exp(log_slope), float(shift)
