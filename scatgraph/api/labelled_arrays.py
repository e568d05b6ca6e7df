"""Labels a network's outputs as xarray `DataArray`s."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from scatgraph.arrays import Array
from scatgraph.errors import InputError, format_suggestion
from scatgraph.extras import import_extra
from scatgraph.graph.layer_graph import Shape
from scatgraph.graph.paths import LabelValue, Paths
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.sampling.grid import PLANE

if TYPE_CHECKING:
    from xarray import DataArray


def label_outputs(
    model: CompiledModel, features: ArrayLike | Mapping[str, ArrayLike], shape: Shape | None
) -> DataArray | dict[str, DataArray]:
    """Return `features`, which `model` computed from images of `shape`, with coordinates."""
    if shape is not None and model.spec.input.shape is None:
        model = CompiledModel(model.definition.with_shape(shape))
    names = list(model.path_tables)
    if not isinstance(features, Mapping):
        if len(names) > 1:
            raise InputError(f"expected a dict of the outputs {', '.join(names)}, not one array")
        return _label_output(model, names[0], features, shape is not None)
    for name in features:
        if name not in names:
            raise InputError(f"no output is called {name!r}; {format_suggestion(name, names)}")
    return {name: _label_output(model, name, x, shape is not None) for name, x in features.items()}


def _label_output(
    model: CompiledModel, name: str, values: ArrayLike, requires_positions: bool
) -> DataArray:
    paths, grid = model.path_tables[name], model.definition.graph.results[name].grid
    dims, shape = ("image", "path", *(PLANE if grid else ())), np.shape(values)
    has_positions = grid is not None and grid.is_fixed and grid.shape == shape[2:]
    has_fixed_size = requires_positions or model.spec.input.shape is not None
    is_other_size = grid is not None and has_fixed_size and not has_positions
    if len(shape) != len(dims) or shape[1] != len(paths) or is_other_size:
        sides = () if grid is None else grid.shape if has_fixed_size else ("h", "w")
        expected = ", ".join(map(str, ("N", len(paths), *sides)))
        raise InputError(f"expected {name!r} of shape ({expected}), not {shape}")

    columns = _build_columns(paths, model)
    coordinates = {key: ("path", column) for key, column in columns.items()}
    if grid and has_positions:
        coordinates |= {key: (key, axis.positions) for key, axis in zip(PLANE, grid, strict=True)}
    array: DataArray = import_extra("xarray").DataArray(values, coordinates, dims, name)
    from scatgraph.api.path_index import PathIndex

    return array.set_xindex(list(columns), PathIndex)


def _build_columns(paths: Paths, model: CompiledModel) -> dict[str, Array]:
    columns = {key: [path[key] for path in paths] for key in paths[0]}
    targets = model.definition.parameters.targets
    if "label" in columns and (names := dict(enumerate(targets or model.classes))):
        columns["target" if targets else "class_name"] = list(map(names.get, columns["label"]))
    return {key: _convert_column(values) for key, values in columns.items()}


def _convert_column(values: Sequence[LabelValue]) -> Array:
    """Return `values` in a type that NetCDF can store. None becomes NaN or an empty string."""
    placeholder = "" if any(isinstance(value, str) for value in values) else np.nan
    return np.array([placeholder if value is None else value for value in values])
