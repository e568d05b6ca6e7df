"""Chooses an anomaly detector's threshold from the scores of held-out good images."""

import logging

import numpy as np
from scipy.special import stdtrit

from scatgraph.arrays import Integers
from scatgraph.errors import InputError
from scatgraph.learn.features import FeatureStore
from scatgraph.learn.inference import compute_predictions
from scatgraph.learn.parameters import fit_parameters
from scatgraph.learn.training_set import FOLD_COUNT
from scatgraph.runtime.predictions import get_anomaly_scores

_QUANTILE = 0.99
# With fewer images the bound grows until it passes every defect. False alarms are the lesser harm.
_MIN_RELIABLE_COUNT, _MAX_DEVIATIONS = 8, 3.2
_log = logging.getLogger("scatgraph")


def select_threshold(store: FeatureStore, indices: Integers) -> float:
    """Return a score that about 1% of new good images exceed, from the examples at `indices`.

    A few scores underestimate that quantile, so it is at least Student's prediction bound.
    """
    if len(indices) < 2:
        raise InputError("choosing the anomaly threshold needs at least 2 good images")
    scores = []
    for fold in range(min(FOLD_COUNT, len(indices))):
        is_held_out = np.arange(len(indices)) % FOLD_COUNT == fold
        parameters = fit_parameters(store, indices[~is_held_out])
        for _, (outputs,) in compute_predictions(store, [parameters], indices[is_held_out]):
            scores.append(float(get_anomaly_scores(outputs)[0]))
    count = len(scores)
    factor = min(stdtrit(count - 1, _QUANTILE) * np.sqrt(1 + 1 / count), _MAX_DEVIATIONS)
    margin = factor * np.std(scores, ddof=1)
    if count < _MIN_RELIABLE_COUNT:
        _log.warning(
            "a threshold from %d good images is unreliable; fit on at least %d, or better 20",
            count,
            _MIN_RELIABLE_COUNT,
        )
    return float(max(np.quantile(scores, _QUANTILE, method="higher"), np.mean(scores) + margin))
