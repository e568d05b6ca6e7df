"""Turns a network's outputs into the answer of its task: labels, values or verdicts."""

from collections.abc import Mapping

import numpy as np

from scatgraph.arrays import Array, Integers
from scatgraph.errors import ScatgraphError
from scatgraph.graph.layer_graph import ANOMALY_MAP, ANOMALY_SCORE, PREDICTIONS, SCORES
from scatgraph.graph.parameters import ClassName
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.spec import Calibrate, Spec
from scatgraph.spec.tasks import get_task

type Outputs = Mapping[str, Array]  # by name, each with a batch axis

UNKNOWN = "unknown"


def get_scores(outputs: Outputs) -> Array:
    """Return a classifier's scores, as (image, class) or (image, class, row, column)."""
    return _get_output(outputs, SCORES)


def get_predictions(outputs: Outputs) -> Array:
    """Return a regression's values, as (image, target) or (image, target, row, column)."""
    return _get_output(outputs, PREDICTIONS)


def get_anomaly_scores(outputs: Outputs) -> Array:
    """Return one score for each image. The score of a map is its maximum."""
    scores = outputs.get(ANOMALY_MAP) if ANOMALY_SCORE not in outputs else None
    scores = _get_output(outputs, ANOMALY_SCORE) if scores is None else scores
    return np.asarray(scores.max(axis=tuple(range(1, scores.ndim))))


def find_anomaly_maps(outputs: Outputs) -> Array | None:
    """Return the anomaly maps as (image, row, column), or None if the outputs have none."""
    maps = outputs.get(ANOMALY_MAP, outputs.get(ANOMALY_SCORE))
    return None if maps is None or maps.ndim != 4 else np.asarray(maps.max(axis=1))


def has_map(definition: ModelDefinition) -> bool:
    """Return whether the outputs have a class map or an anomaly map."""
    task = get_task(definition.spec)
    if task != "anomaly":
        return task == "segmentation"
    results = definition.graph.results
    result = results.get(ANOMALY_MAP, results.get(ANOMALY_SCORE))
    return result is not None and result.grid is not None


def is_calibrated(spec: Spec) -> bool:
    """Return whether the scores of `spec` are probabilities."""
    return any(isinstance(layer, Calibrate) for layer in spec.layers)


def require_calibrated(spec: Spec) -> None:
    if (task := get_task(spec)) in ("anomaly", "regression"):
        raise ScatgraphError(
            f"only classifiers give probabilities, and the network's task is {task}"
        )
    if not is_calibrated(spec):
        raise ScatgraphError(
            "the network gives no probabilities; add `{op: calibrate}` after the spec's"
            " classifier, and fit it again"
        )


def check_min_probability(spec: Spec, min_probability: float | None) -> None:
    if min_probability is not None:
        require_calibrated(spec)
        if not 0 <= min_probability <= 1:
            raise ScatgraphError(f"the minimum probability is from 0 to 1, not {min_probability}")


def predict_answers(
    definition: ModelDefinition, outputs: Outputs, min_probability: float | None = None
) -> Array:
    """Return the answer for each image, as `Network.predict` describes it."""
    parameters = definition.parameters
    match get_task(definition.spec):
        case "regression":
            predictions = get_predictions(outputs)
            return predictions[:, 0] if predictions.shape[1] == 1 else predictions
        case "anomaly":
            assert parameters.threshold is not None
            return get_anomaly_scores(outputs) > parameters.threshold
    names = list_answer_classes(definition, min_probability)
    is_mixed = len({isinstance(name, str) for name in names}) > 1
    indices = select_class_indices(definition, outputs, min_probability)
    return np.asarray(np.array(names, object if is_mixed else None)[indices])


def list_answer_classes(
    definition: ModelDefinition, min_probability: float | None
) -> list[ClassName]:
    """Return the classes, followed by UNKNOWN if `min_probability` can add it to them."""
    classes = definition.parameters.classes
    return list(dict.fromkeys(classes if min_probability is None else (*classes, UNKNOWN)))


def select_class_indices(
    definition: ModelDefinition, outputs: Outputs, min_probability: float | None
) -> Integers:
    """Return the index in `list_answer_classes` of the answer for each image or position."""
    scores = get_scores(outputs)
    indices: Integers = scores.argmax(axis=1)
    if min_probability is not None:
        unknown_index = list_answer_classes(definition, min_probability).index(UNKNOWN)
        indices[scores.max(axis=1) < min_probability] = unknown_index
    return indices


def _get_output(outputs: Outputs, name: str) -> Array:
    if name not in outputs:
        raise ScatgraphError(
            f"to predict, end the spec with a classifier or another head, or list a layer named"
            f" {name!r} in its `outputs`; the network has only {', '.join(outputs)}"
        )
    return outputs[name]
