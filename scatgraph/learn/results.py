"""The results of `scatgraph.evaluate`, one class for each task."""

from dataclasses import dataclass

import numpy as np

from scatgraph.arrays import Floats, Integers
from scatgraph.graph.parameters import ClassName


@dataclass(frozen=True)
class _Confusions:
    classes: tuple[ClassName, ...]
    confusions: Integers

    @property
    def accuracies(self) -> list[float]:
        """The fraction of correct predictions in each split."""
        return [float(np.trace(counts) / counts.sum()) for counts in self.confusions]

    @property
    def deviation(self) -> float:
        """The standard deviation of `accuracies`."""
        return float(np.std(self.accuracies))

    @property
    def confusion(self) -> Integers:
        """The confusion matrix, summed over the splits. Rows are true classes."""
        return np.asarray(self.confusions.sum(axis=0))

    @property
    def mean_class_accuracy(self) -> float:
        """The mean recall of the classes that occur in the test set."""
        test_counts = self.confusion.sum(axis=1)
        return float(
            np.mean(np.diag(self.confusion)[test_counts > 0] / test_counts[test_counts > 0])
        )


@dataclass(frozen=True)
class Evaluation(_Confusions):
    """The evaluation of a classifier.

    Attributes:
        classes: The class names, sorted.
        confusions: The numbers of test images, as (split, true class, predicted class).
        calibration_errors: Each split's expected calibration error, if the spec has `calibrate`.
    """

    calibration_errors: tuple[float, ...] = ()

    @property
    def accuracy(self) -> float:
        """The mean of `accuracies`."""
        return float(np.mean(self.accuracies))

    @property
    def calibration_error(self) -> float | None:
        """The mean of `calibration_errors`, or None if the classifier is not calibrated."""
        return _compute_mean(self.calibration_errors)

    def as_dict(self) -> dict[str, object]:
        """Return the statistics as a dict that can be serialized to JSON."""
        keys = "accuracy deviation mean_class_accuracy accuracies classes splits"
        return _collect_fields(self, f"{keys} confusion calibration_error", len(self.confusions))


@dataclass(frozen=True)
class SegmentationEvaluation(_Confusions):
    """The evaluation of a classifier of positions.

    Attributes:
        classes: The class names, sorted.
        confusions: The numbers of labelled test pixels, as (split, true class, predicted class).
    """

    @property
    def pixel_accuracy(self) -> float:
        """The mean of `accuracies`."""
        return float(np.mean(self.accuracies))

    @property
    def mean_iou(self) -> float:
        """The mean intersection over union of the classes that occur or are predicted."""
        counts = self.confusion
        unions = counts.sum(axis=0) + counts.sum(axis=1) - np.diag(counts)
        return float(np.mean(np.diag(counts)[unions > 0] / unions[unions > 0]))

    def as_dict(self) -> dict[str, object]:
        """Return the statistics as a dict that can be serialized to JSON."""
        keys = "pixel_accuracy deviation mean_class_accuracy mean_iou accuracies classes splits"
        return _collect_fields(self, f"{keys} confusion", len(self.confusions))


@dataclass(frozen=True)
class RegressionEvaluation:
    """The evaluation of a regression.

    Attributes:
        targets: The names of the targets.
        r2_scores: The coefficients of determination, as (split, target).
        squared_errors: The mean squared errors, as (split, target).
        absolute_errors: The mean absolute errors, as (split, target).
    """

    targets: tuple[str, ...]
    r2_scores: Floats
    squared_errors: Floats
    absolute_errors: Floats

    @property
    def r2(self) -> float:
        """The mean of `r2_scores`."""
        return float(self.r2_scores.mean())

    @property
    def deviation(self) -> float:
        """The standard deviation of `r2` over the splits."""
        return float(self.r2_scores.mean(axis=1).std())

    @property
    def target_r2(self) -> Floats:
        """Each target's coefficient of determination, averaged over the splits."""
        return np.asarray(self.r2_scores.mean(axis=0))

    @property
    def target_rmse(self) -> Floats:
        """Each target's root mean squared error over all splits."""
        return np.asarray(np.sqrt(self.squared_errors.mean(axis=0)))

    @property
    def target_mae(self) -> Floats:
        """Each target's mean absolute error over all splits."""
        return np.asarray(self.absolute_errors.mean(axis=0))

    def as_dict(self) -> dict[str, object]:
        """Return the statistics as a dict that can be serialized to JSON."""
        keys = "r2 deviation targets target_r2 target_rmse target_mae r2_scores splits"
        return _collect_fields(self, keys, len(self.r2_scores))


@dataclass(frozen=True)
class AnomalyEvaluation:
    """The evaluation of an anomaly detector.

    Attributes:
        image_aurocs: Each split's area under the ROC curve of the images' scores.
        pixel_aurocs: The same for the pixels of the maps. Empty without masks or maps.
        threshold: The threshold that `fit` would choose. None with several splits or sizes.
        true_positive_rate: The fraction of defective test images that exceed `threshold`.
        false_positive_rate: The fraction of good test images that exceed `threshold`.
    """

    image_aurocs: tuple[float, ...]
    pixel_aurocs: tuple[float, ...]
    threshold: float | None
    true_positive_rate: float | None
    false_positive_rate: float | None

    @property
    def image_auroc(self) -> float:
        """The mean of `image_aurocs`."""
        return float(np.mean(self.image_aurocs))

    @property
    def deviation(self) -> float:
        """The standard deviation of `image_aurocs`."""
        return float(np.std(self.image_aurocs))

    @property
    def pixel_auroc(self) -> float | None:
        """The mean of `pixel_aurocs`, or None if there are none."""
        return _compute_mean(self.pixel_aurocs)

    def as_dict(self) -> dict[str, object]:
        """Return the statistics as a dict that can be serialized to JSON."""
        keys = "image_auroc deviation pixel_auroc threshold true_positive_rate false_positive_rate"
        return _collect_fields(self, f"{keys} image_aurocs splits", len(self.image_aurocs))


type EvaluationResult = (
    Evaluation | SegmentationEvaluation | RegressionEvaluation | AnomalyEvaluation
)


def _compute_mean(values: tuple[float, ...]) -> float | None:
    return float(np.mean(values)) if values else None


def _collect_fields(result: object, keys: str, split_count: int) -> dict[str, object]:
    """Return the attributes of `result` that `keys` lists, except those that are None."""
    fields = {key: split_count if key == "splits" else getattr(result, key) for key in keys.split()}
    return {
        key: value.tolist() if isinstance(value, np.ndarray) else value
        for key, value in fields.items()
        if value is not None
    }
