"""The columns and rows that `predict` writes for each task, whatever the file format."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Array
from scatgraph.data.text_output import build_score_columns
from scatgraph.graph.parameters import ClassName
from scatgraph.learn.examples import ANOMALY_CLASSES
from scatgraph.runtime import predictions
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.predictions import Outputs
from scatgraph.spec.tasks import get_task


class Prediction(NamedTuple):
    """The answer for one image."""

    text: Sequence[str]  # the cells of the text format
    fields: Sequence[object] = ()  # by the table's `field_names`
    values: Array = np.zeros(0)  # by the names of the table's `group`


class ValueGroup(NamedTuple):
    """A number for each class or target: one object in JSON, and a column for each in CSV."""

    key: str
    names: Sequence[ClassName]
    columns: Sequence[str]


class PredictionTable(NamedTuple):
    generate_rows: Callable[[Outputs], Iterator[Prediction]]
    field_names: Sequence[str] = ()
    group: ValueGroup | None = None


def build_table(definition: ModelDefinition, min_probability: float | None) -> PredictionTable:
    match get_task(definition.spec):
        case "regression":
            return _build_regression_table(definition)
        case "anomaly":
            return _build_anomaly_table(definition)
        case "segmentation":
            return _build_segmentation_table(definition, min_probability)
    return _build_classification_table(definition, min_probability)


def _build_classification_table(
    definition: ModelDefinition, min_probability: float | None
) -> PredictionTable:
    def generate_rows(outputs: Outputs) -> Iterator[Prediction]:
        labels = predictions.predict_answers(definition, outputs, min_probability).tolist()
        for label, scores in zip(labels, predictions.get_scores(outputs), strict=True):
            yield Prediction([str(label)], [label], scores)

    classes = definition.parameters.classes
    group = ValueGroup("scores", classes, build_score_columns(classes))
    return PredictionTable(generate_rows, ["class"], group)


def _build_regression_table(definition: ModelDefinition) -> PredictionTable:
    def generate_rows(outputs: Outputs) -> Iterator[Prediction]:
        for values in predictions.get_predictions(outputs):
            means = values.reshape(len(values), -1).mean(axis=1)  # over any positions
            yield Prediction([f"{mean:.7g}" for mean in means], values=means)

    targets = definition.parameters.targets
    return PredictionTable(generate_rows, group=ValueGroup("predictions", targets, targets))


def _build_anomaly_table(definition: ModelDefinition) -> PredictionTable:
    def generate_rows(outputs: Outputs) -> Iterator[Prediction]:
        are_defective = predictions.predict_answers(definition, outputs).tolist()
        scores = predictions.get_anomaly_scores(outputs)
        for is_defective, score in zip(are_defective, scores, strict=True):
            label = ANOMALY_CLASSES[is_defective]
            yield Prediction(
                [label, f"{score:.4g}"], [label, score, definition.parameters.threshold]
            )

    return PredictionTable(generate_rows, ["class", "anomaly_score", "threshold"])


def _build_segmentation_table(
    definition: ModelDefinition, min_probability: float | None
) -> PredictionTable:
    names = predictions.list_answer_classes(definition, min_probability)

    def generate_rows(outputs: Outputs) -> Iterator[Prediction]:
        for label_map in predictions.select_class_indices(definition, outputs, min_probability):
            fractions = np.bincount(label_map.ravel(), minlength=len(names)) / label_map.size
            text = [f"{name} {value:.1%}" for name, value in zip(names, fractions, strict=True)]
            yield Prediction(text, values=fractions)

    group = ValueGroup("fractions", names, [f"fraction={name}" for name in names])
    return PredictionTable(generate_rows, group=group)
