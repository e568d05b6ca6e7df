"""Reads the weight files that a spec names."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from scatgraph.arrays import Array
from scatgraph.errors import Location, ScatgraphError, SpecError
from scatgraph.files import open_archive
from scatgraph.graph.parameters import ClassName, Parameters
from scatgraph.spec import Conv, Linear, SeparableConv, Spec
from scatgraph.spec.catalogue import CopyAveragingLayer
from scatgraph.spec.document import Document
from scatgraph.spec.layers import BaseLayer
from scatgraph.spec.learned import WeightedLayer
from scatgraph.spec.shorthand import expand_layers
from scatgraph.steps.graph import MAX_CONSTANT_BYTES

# Enough for the largest network's float32 weights, stored as float64.
MAX_FILE_BYTES = 2 * MAX_CONSTANT_BYTES
_WEIGHT_KEYS = {Conv: ["weight"], SeparableConv: ["depthwise", "pointwise"], Linear: ["weight"]}


def read_weights(document: Document) -> Parameters:
    parameters = Parameters(classes=_get_declared_classes(document.spec))
    with document.locate_errors():
        for name, layer, location in _find_weighted_layers(document.spec.layers):
            try:
                arrays = _read_layer_arrays(_get_weight_path(document, layer), name, layer)
            except ScatgraphError as error:
                raise SpecError(f"{layer.weights}: {error}", (*location, "weights")) from None
            if isinstance(layer, Linear):
                stored = _pop_classes(arrays, parameters.classes if layer.classes else ())
                classes = parameters.classes if layer.classes else tuple(sorted(stored))
                if Counter(classes) != Counter(stored):
                    raise SpecError(
                        f"{layer.weights} has the classes {stored}", (*location, "classes")
                    )
                rows = [stored.index(name) for name in classes]
                arrays = {key: array[rows] for key, array in arrays.items()}
                parameters = replace(parameters, classes=classes)
            parameters = parameters.with_layer(name, arrays)
    return parameters


def list_weight_files(document: Document) -> list[Path]:
    return [
        _get_weight_path(document, layer)
        for _, layer, _ in _find_weighted_layers(document.spec.layers)
    ]


def serialize_without_weight_paths(spec: Spec) -> dict[str, Any]:
    """Serialize `spec` for a model file, which holds the weights, without its weight paths."""
    stored = spec.model_dump(mode="json", exclude_none=True)
    for layer in stored["layers"]:
        for each in (layer, *layer.get("layers", ())):
            each.pop("weights", None)
    return stored


def _get_declared_classes(spec: Spec) -> tuple[ClassName, ...]:
    for layer in spec.layers:
        if isinstance(layer, Linear) and layer.classes:
            return tuple(range(layer.classes)) if isinstance(layer.classes, int) else layer.classes
    return ()


def _pop_classes(arrays: dict[str, Array], declared: tuple[ClassName, ...]) -> list[ClassName]:
    """Return the class of each row: as the file names it, as `declared`, or else its index."""
    row_count = len(arrays["bias"])
    default = np.array(declared) if len(declared) == row_count else np.arange(row_count)
    return list(arrays.pop("classes", default).tolist())


def _get_weight_path(document: Document, layer: WeightedLayer) -> Path:
    return Path(document.file or "").parent / str(layer.weights)


def _find_weighted_layers(
    layers: Sequence[BaseLayer],
) -> Iterator[tuple[str, WeightedLayer, Location]]:
    for name, layer, _, location in expand_layers(layers):
        if isinstance(layer, WeightedLayer) and layer.weights:
            yield name, layer, location
        elif isinstance(layer, CopyAveragingLayer):
            for inner_name, inner_layer, inner_location in _find_weighted_layers(layer.layers):
                yield f"{name}/{inner_name}", inner_layer, location + inner_location


def _read_layer_arrays(path: Path, name: str, layer: WeightedLayer) -> dict[str, Array]:
    """Return the layer's arrays. In a file for several layers, each key starts with `name.`."""
    required_keys = _WEIGHT_KEYS[type(layer)] + ["bias"] * getattr(layer, "bias", True)
    optional_keys = ["classes"] if isinstance(layer, Linear) else []
    with open_archive(path, MAX_FILE_BYTES) as file:
        keys = (
            _select_layer_keys(name, file)
            or _select_layer_keys(name.split("/")[-1], file)
            or {k: k for k in file}
        )
        if not set(required_keys) <= set(keys) <= {*required_keys, *optional_keys}:
            raise SpecError(
                f"expected the arrays {', '.join(required_keys)}, but it has {', '.join(keys)}"
            )
        arrays = {key: file[keys[key]] for key in keys}
    for key in required_keys:
        if arrays[key].dtype.kind not in "fiu" or not (abs(arrays[key]) < 3e38).all():
            raise SpecError(f"`{key}` must hold finite real numbers")
        arrays[key] = arrays[key].astype(float)
    if isinstance(layer, Linear) and not _has_class_rows(arrays):
        raise SpecError(f"{', '.join(arrays)} must each have one row for each class")
    return arrays


def _select_layer_keys(name: str, stored: Iterable[str]) -> dict[str, str]:
    return {key.removeprefix(f"{name}."): key for key in stored if key.startswith(f"{name}.")}


def _has_class_rows(arrays: dict[str, Array]) -> bool:
    shapes = {array.shape[:1] if key == "weight" else array.shape for key, array in arrays.items()}
    return len(shapes) == 1 and shapes != {()}
