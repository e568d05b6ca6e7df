"""Accumulates the test outputs of each split, and computes the metrics of the spec's task."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score

from scatgraph.arrays import Floats, Integers
from scatgraph.errors import InputError
from scatgraph.learn.examples import Examples
from scatgraph.learn.metrics import ScoreHistogram, compute_calibration_error, count_confusions
from scatgraph.learn.results import (
    AnomalyEvaluation,
    Evaluation,
    EvaluationResult,
    RegressionEvaluation,
    SegmentationEvaluation,
)
from scatgraph.runtime import predictions
from scatgraph.spec import Spec
from scatgraph.spec.tasks import Task, get_task


@dataclass
class SplitScores:
    """One split's test outputs, reduced to a few numbers for each image, and counts of pixels."""

    task: Task
    class_count: int
    threshold: float | None = None
    indices: list[int] = field(default_factory=list)
    values: list[Floats] = field(default_factory=list)  # each of (image, ...)
    pixel_scores: ScoreHistogram = field(default_factory=ScoreHistogram)

    def __post_init__(self) -> None:
        size = self.class_count if self.task == "segmentation" else 0
        self.pixel_confusion: Integers = np.zeros((size, size), int)

    def add_images(self, indices: Sequence[int], outputs: predictions.Outputs) -> None:
        """Record the `outputs` of the examples at `indices`, except for their maps."""
        self.indices += indices
        match self.task:
            case "classification":
                scores = predictions.get_scores(outputs)
                self.values.append(np.column_stack([scores.argmax(axis=1), scores.max(axis=1)]))
            case "regression":
                values = predictions.get_predictions(outputs)
                self.values.append(values.mean(axis=tuple(range(2, values.ndim)), dtype=float))
            case "anomaly":
                self.values.append(predictions.get_anomaly_scores(outputs))

    def add_pixels(self, mask: Integers, pixel_values: Floats | Integers) -> None:
        """Count an image's predicted classes or anomaly scores against its `mask`."""
        if self.task == "anomaly":
            self.pixel_scores.add_samples(pixel_values.astype(np.float32), mask)
        else:
            self.pixel_confusion += count_confusions(
                mask, pixel_values.astype(int), self.class_count
            )


def check_test_images(task: Task, examples: Examples, test_indices: Integers) -> None:
    """Raise an `InputError` if the metric of `task` is undefined on the test images."""
    labels = examples.labels[test_indices]
    if task == "anomaly" and not np.ptp(labels):
        raise InputError(
            f"the test images are all {examples.classes[labels[0]]}, but an AUROC needs both kinds;"
            " give a test set with a subdirectory `good` and others, or with labels"
        )
    if task == "regression" and examples.targets is not None:
        ranges = np.ptp(examples.targets[test_indices], axis=0)
        if not ranges.all():
            raise InputError(
                f"the target {examples.target_names[ranges.argmin()]!r} has one value in the"
                f" {len(test_indices)} test images, so R2 is undefined; test on more images"
            )


def summarize_splits(
    spec: Spec, examples: Examples, splits: Sequence[SplitScores]
) -> EvaluationResult:
    """Return the evaluation of `spec` over `splits`."""
    task = get_task(spec)
    if task == "segmentation":
        confusions = [split.pixel_confusion for split in splits]
        return SegmentationEvaluation(examples.classes, np.array(confusions))
    truth = examples.targets if examples.targets is not None else examples.labels
    pairs = [(truth[split.indices], np.concatenate(split.values)) for split in splits]
    if task == "regression":
        return RegressionEvaluation(
            examples.target_names,
            np.array([r2_score(*pair, multioutput="raw_values") for pair in pairs]),
            np.array([np.square(values - targets).mean(axis=0) for targets, values in pairs]),
            np.array([np.abs(values - targets).mean(axis=0) for targets, values in pairs]),
        )
    if task == "anomaly":
        pixel_aurocs = (split.pixel_scores.compute_auroc() for split in splits)
        (labels, scores), threshold = pairs[0], splits[0].threshold
        return AnomalyEvaluation(
            tuple(float(roc_auc_score(*pair)) for pair in pairs),
            tuple(auroc for auroc in pixel_aurocs if auroc is not None),
            threshold,
            None if threshold is None else float(np.mean(scores[labels == 1] > threshold)),
            None if threshold is None else float(np.mean(scores[labels == 0] > threshold)),
        )
    confusions, calibration_errors = [], []
    for labels, values in pairs:
        predicted, confidences = values[:, 0].astype(int), values[:, 1]
        confusions.append(count_confusions(labels.astype(int), predicted, len(examples.classes)))
        if predictions.is_calibrated(spec):
            calibration_errors.append(compute_calibration_error(confidences, predicted == labels))
    return Evaluation(examples.classes, np.array(confusions), tuple(calibration_errors))
