"""Reads, replaces and saves the parameters that gradient descent can train."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scatgraph.arrays import Array
from scatgraph.errors import ScatgraphError, format_suggestion
from scatgraph.files import replace_atomically
from scatgraph.runtime.model_definition import ModelDefinition

# The parameters of the convolutions and of `linear`. The other layers are fitted in closed form.
_TRAINABLE_KEYS = ("weight", "bias", "depthwise", "pointwise")


def get_trainable_weights(definition: ModelDefinition) -> dict[str, Array]:
    return {
        step.name: np.array(step.array, definition.spec.dtype)
        for step in definition.graph.step_graph.parameters
        if step.name.rpartition("/")[2] in _TRAINABLE_KEYS
    }


def check_weights(weights: Mapping[str, ArrayLike], current_weights: Mapping[str, Array]) -> None:
    for name, array in weights.items():
        if name not in current_weights:
            advice = format_suggestion(name, current_weights) if current_weights else "it has none"
            raise ScatgraphError(f"the network has no weights {name!r}; {advice}")
        if np.shape(array) != current_weights[name].shape:
            raise ScatgraphError(
                f"{name!r} has the shape {current_weights[name].shape}, not {np.shape(array)}"
            )


def replace_weights(
    definition: ModelDefinition, weights: Mapping[str, ArrayLike]
) -> ModelDefinition:
    arrays = {name: np.array(array, float) for name, array in weights.items()}
    check_weights(arrays, get_trainable_weights(definition))
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ScatgraphError(f"the weights {name!r} hold NaN or infinity")
    parameters = replace(definition.parameters, arrays={**definition.parameters.arrays, **arrays})
    return replace(definition, parameters=parameters)


def save_weights(definition: ModelDefinition, path: Path) -> None:
    arrays: dict[str, Any] = {}
    for name, array in get_trainable_weights(definition).items():
        layer, _, key = name.rpartition("/")
        arrays[f"{layer}.{key}"] = array
        if key == "weight" and array.ndim == 2:
            arrays[f"{layer}.classes"] = np.array(definition.parameters.classes)
    with replace_atomically(path) as file:
        np.savez(file, **arrays)
