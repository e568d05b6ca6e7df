"""The data that one layer is fitted on. An example is an image, or a position in one."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scatgraph.arrays import Floats, Integers

type Mask = NDArray[np.bool]

FOLD_COUNT = 5
# Features are converted to float64 this many at a time, which bounds the extra memory.
_BLOCK_SIZE = 2048


class Features(NamedTuple):
    """A layer's input as (examples, channels, paths, ...). `copies` has a leading copy axis."""

    copies: Floats  # the training input: each dilated copy, or `inference` as the only copy
    inference: Floats  # the layer's input at inference time

    def apply(self, function: Callable[[Floats], Floats]) -> Features:
        inference = function(self.inference)
        if len(self.copies) == 1:
            return Features(inference[None], inference)
        return Features(np.array([*map(function, self.copies)]), inference)

    @property
    def vectors(self) -> Floats:
        """All copies of all examples, as (copy * example, feature)."""
        return self.copies.reshape(len(self.copies) * len(self.inference), -1)


class TrainingSet(NamedTuple):
    features: Features
    labels: Integers  # the class index of each example
    targets: Floats | None  # (example, target)
    folds: Integers  # the cross-validation fold of each example

    def select(self, selection: Mask | Integers) -> TrainingSet:
        return TrainingSet(
            self.features.apply(lambda features: features[selection]),
            self.labels[selection],
            None if self.targets is None else self.targets[selection],
            self.folds[selection],
        )

    def split_folds(self) -> Iterator[tuple[TrainingSet, TrainingSet]]:
        """Yield the examples outside each fold, and those in it."""
        for fold in np.unique(self.folds):
            yield self.select(self.folds != fold), self.select(self.folds == fold)


def assign_interleaved_folds(labels: Integers) -> Integers:
    """Deal the examples of each class to the folds in turn."""
    folds = np.empty(len(labels), int)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % FOLD_COUNT
    return folds


def assign_contiguous_folds(labels: Integers) -> Integers:
    """Cut each class into runs, which keeps neighbouring positions in one fold."""
    folds = np.empty(len(labels), int)
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        folds[labels == label] = np.arange(count) * FOLD_COUNT // count
    return folds


def compute_mean_and_deviation(vectors: Floats) -> tuple[Floats, Floats]:
    """Return the mean of each feature, and a positive deviation that standardises it."""
    blocks = np.split(vectors, range(_BLOCK_SIZE, vectors.shape[1], _BLOCK_SIZE), axis=1)
    mean = vectors.mean(axis=0, dtype=float)
    deviation = np.concatenate([block.std(axis=0, dtype=float) for block in blocks])
    # Dividing by a deviation that is only rounding error would amplify that error.
    rounding_error = 8 * np.finfo(vectors.dtype).eps * np.abs(mean)
    deviation = np.where(
        deviation > rounding_error, deviation, np.where(mean != 0, np.abs(mean), 1)
    )
    return mean.astype(vectors.dtype), deviation.astype(vectors.dtype)
