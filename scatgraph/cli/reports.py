"""Formats the results of `evaluate` as text."""

from collections.abc import Sequence
from typing import cast

from scatgraph.learn.results import (
    AnomalyEvaluation,
    Evaluation,
    EvaluationResult,
    RegressionEvaluation,
    SegmentationEvaluation,
)

# With more classes than this, the report has a summary instead of the confusion matrix.
_MAX_MATRIX_CLASSES = 30


def format_evaluation(result: EvaluationResult) -> list[str]:
    """Return the lines of the full report on `result`."""
    lines = [f"{name} {value}" for name, value in _format_metrics(result).items()]
    lines[0] += _format_split_count(result)
    match result:
        case Evaluation() | SegmentationEvaluation():
            return [*lines, "", *_format_confusion(result)]
        case RegressionEvaluation():
            columns = result.targets, result.target_r2, result.target_rmse, result.target_mae
            rows = [
                [name, f"{r2:.4f}", f"{rmse:.4g}", f"{mae:.4g}"]
                for name, r2, rmse, mae in zip(*columns, strict=True)
            ]
            return [*lines, "", *_align_columns([["target", "R2", "RMSE", "MAE"], *rows])]
    return lines


def format_learning_curve(sizes: Sequence[int], results: Sequence[EvaluationResult]) -> list[str]:
    """Return the lines of a table with a row for each of `sizes`."""
    metrics = [_format_metrics(result) for result in results]
    rows = [[str(size), *row.values()] for size, row in zip(sizes, metrics, strict=True)]
    return _align_columns([["train size", *metrics[0]], *rows])


def _count_splits(result: EvaluationResult) -> int:
    return cast(int, result.as_dict()["splits"])


def _format_split_count(result: EvaluationResult) -> str:
    return f" over {count} splits" if (count := _count_splits(result)) > 1 else ""


def _format_metrics(result: EvaluationResult) -> dict[str, str]:
    """Return the summary metrics by name. The first has its deviation over the splits."""
    deviation = f"{result.deviation:.4f}"
    match result:
        case Evaluation():
            deviation = f"{100 * result.deviation:.2f}"
            metrics = {
                "accuracy": f"{result.accuracy:.2%}",
                "mean over classes": f"{result.mean_class_accuracy:.2%}",
            }
            if result.calibration_error is not None:
                metrics["calibration error"] = f"{result.calibration_error:.4f}"
        case SegmentationEvaluation():
            deviation = f"{100 * result.deviation:.2f}"
            metrics = {
                "pixel accuracy": f"{result.pixel_accuracy:.2%}",
                "mean over classes": f"{result.mean_class_accuracy:.2%}",
                "mean IoU": f"{result.mean_iou:.2%}",
            }
        case RegressionEvaluation():
            metrics = {"R2": f"{result.r2:.4f}"}
        case AnomalyEvaluation():
            metrics = {"image AUROC": f"{result.image_auroc:.4f}"}
            if result.pixel_auroc is not None:
                metrics["pixel AUROC"] = f"{result.pixel_auroc:.4f}"
            if result.threshold is not None:
                metrics["threshold"] = (
                    f"{result.threshold:.4g}, exceeded by {result.true_positive_rate:.1%} of"
                    f" defective and {result.false_positive_rate:.1%} of good images"
                )
    if _count_splits(result) > 1:
        metrics[next(iter(metrics))] += f" ± {deviation}"
    return metrics


def _align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def _format_confusion(result: Evaluation | SegmentationEvaluation) -> list[str]:
    lines = []
    counts, names = result.confusion, [str(name) for name in result.classes]
    width, count_width = max(map(len, names)), max(2, len(str(counts.max())))
    if len(names) > _MAX_MATRIX_CLASSES:
        lines.append(
            "correct predictions and most frequent error; --json gives the confusion matrix"
        )
        for index, (name, row) in enumerate(zip(names, counts, strict=True)):
            most_confused = max((i for i in range(len(row)) if i != index), key=row.__getitem__)
            confusion_text = (
                f"  {row[most_confused]} predicted as {names[most_confused]}"
                if row[most_confused]
                else ""
            )
            lines.append(f"{name:<{width}}  {row[index]}/{row.sum()}{confusion_text}")
        return lines
    lines.append("confusion: each row is a true class, and each column a predicted one")
    table = [("", "", range(len(names))), *zip(range(len(names)), names, counts, strict=True)]
    return lines + [
        f"{index:>2} {name:<{width}} " + " ".join(f"{count:>{count_width}}" for count in row)
        for index, name, row in table
    ]
