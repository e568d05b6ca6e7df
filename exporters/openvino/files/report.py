"""Formats the answer for one image as the cells of a line of text."""

import numpy as np
from network import Network

UNKNOWN = "unknown"


def format_answer(
    network: Network, outputs: dict[str, np.ndarray], min_probability: float | None
) -> tuple[list[str], list[str]]:
    """Return the cells that `scatgraph predict` prints for `outputs`, and those of --details."""
    answer = network.metadata("answer")
    (output,) = outputs[answer["output"]]
    channels = output.reshape(len(output), -1)  # by position
    if answer["task"] == "regression":
        return [f"{mean:.7g}" for mean in channels.mean(axis=1)], network.metadata("targets")
    if answer["task"] == "anomaly":
        score, threshold = channels.max(), network.metadata("threshold")
        label = "defective" if score > threshold else "good"
        return [label, f"{score:.4g}"], [f"threshold {threshold:.4g}"]

    classes = network.metadata("classes")
    names, class_indices = [*map(str, classes), UNKNOWN], channels.argmax(axis=0)
    if min_probability is not None:
        class_indices[channels.max(axis=0) < min_probability] = len(classes)
    if answer["task"] == "segmentation":
        class_count = len(classes) + (min_probability is not None)
        fractions = np.bincount(class_indices, minlength=class_count) / len(class_indices)
        return _label_values(names, fractions, ".1%"), []
    if answer["is_calibrated"]:
        details = _label_values(names, np.append(output, max(0, 1 - output.sum())), ".1%")
    else:
        details = _label_values(names, output, ".4g")
    return [names[class_indices[0]]], details


def _label_values(names: list[str], values: np.ndarray, number_format: str) -> list[str]:
    return [f"{names[index]} {value:{number_format}}" for index, value in enumerate(values)]
