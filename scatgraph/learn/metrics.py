"""Metrics whose memory does not grow with the number of pixels."""

import numpy as np

from scatgraph.arrays import Array, Floats, Integers

_CALIBRATION_BIN_COUNT = 10
# A bin of a `ScoreHistogram` keeps 13 of float32's 23 mantissa bits.
_DROPPED_BITS = 10


def count_confusions(
    true_labels: Integers, predicted_labels: Integers, class_count: int
) -> Integers:
    """Return the confusion matrix, as (true, predicted). Negative `true_labels` are ignored."""
    is_labelled = true_labels >= 0
    pairs = true_labels[is_labelled] * class_count + predicted_labels[is_labelled]
    return np.bincount(pairs, minlength=class_count**2).reshape(class_count, class_count)


def compute_calibration_error(confidences: Floats, is_correct: Array) -> float:
    """Return the expected calibration error, over bins of `confidences` of equal width."""
    bins = (confidences * _CALIBRATION_BIN_COUNT).astype(int).clip(0, _CALIBRATION_BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(bins))


class ScoreHistogram:
    """Counts negative and positive samples in bins of scores. A bin's relative width is 2^-13."""

    def __init__(self) -> None:
        self._bins: Integers = np.zeros(0, np.int32)  # the occupied ones, in ascending order
        self._counts: Integers = np.zeros((2, 0), np.int64)

    def add_samples(self, scores: Floats, labels: Integers) -> None:
        """Count `scores` under their `labels`, which are 0 or 1. Other labels are ignored."""
        magnitudes = np.abs(scores, dtype=np.float32).view(np.int32) >> _DROPPED_BITS
        keys = np.where(scores < 0, -magnitudes, magnitudes)
        histograms = [np.unique(keys[labels == label], return_counts=True) for label in (0, 1)]
        bins = np.unique(
            np.concatenate([self._bins, *(keys for keys, _ in histograms)]), sorted=True
        )
        counts = np.zeros((2, len(bins)), np.int64)
        counts[:, bins.searchsorted(self._bins)] = self._counts
        for row, (new_bins, new_counts) in zip(counts, histograms, strict=True):
            row[bins.searchsorted(new_bins)] += new_counts
        self._bins, self._counts = bins, counts

    def compute_auroc(self) -> float | None:
        """Return the area under the ROC curve, or None without samples of both labels."""
        negatives, positives = self._counts.astype(float)
        pair_count = negatives.sum() * positives.sum()
        ordered_count = positives @ (negatives.cumsum() - negatives / 2)
        return float(ordered_count / pair_count) if pair_count else None
