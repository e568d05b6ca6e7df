"""The layer graph of a spec: each layer's groups of paths, at a given or a free image size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import networkx as nx

from scatgraph.errors import SpecError
from scatgraph.graph.context import Context
from scatgraph.graph.copies import average_copies, copy_contexts, make_copies
from scatgraph.graph.geometry import mark_as_padded, remove_padding
from scatgraph.graph.groups import Group, Groups
from scatgraph.graph.limits import ResourceUsage, check_memory, check_path_count, find_stored_layers
from scatgraph.graph.parameters import Parameters
from scatgraph.graph.paths import Paths, build_path_table, concat_paths
from scatgraph.graph.periods import PeriodConstraints
from scatgraph.graph.rules import apply_layer, gather_groups
from scatgraph.graph.weights import PixelWeights, check_keeps_weight_grid
from scatgraph.graph.wiring import check_names, connect_layers, get_layer
from scatgraph.sampling.grid import PLANE, Axis, Grid
from scatgraph.sampling.length import HEIGHT, WIDTH, FreeLength, Length
from scatgraph.spec import Calibrate, Dilations, DomainSizePool, Spec
from scatgraph.spec.catalogue import Primitive, is_fitted
from scatgraph.spec.learned import Classifier, Head
from scatgraph.spec.shorthand import INPUT
from scatgraph.spec.tasks import get_task
from scatgraph.steps import ops
from scatgraph.steps.graph import IMAGE, WEIGHT, StepGraph
from scatgraph.steps.types import CHANNEL, ValueType

type Shape = tuple[int, int]

# The name of the only output of a spec without `outputs` depends on its task.
FEATURES, SCORES, PREDICTIONS, ANOMALY_SCORE = "features", "scores", "predictions", "anomaly_score"
ANOMALY_MAP = "anomaly_map"


@dataclass(frozen=True)
class Result:
    """One output array: paths on one grid."""

    groups: Groups

    @property
    def grid(self) -> Grid | None:
        return self.groups[0].grid

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape for one image."""
        count = sum(group.channel_count * group.path_count for group in self.groups)
        return (count, *(self.grid.shape if self.grid else ()))

    @cached_property
    def paths(self) -> Paths:
        return build_path_table(self.groups)


@dataclass(frozen=True)
class LayerGraph:
    spec: Spec
    shape: Shape | None  # None if the image size is free
    parameters: Parameters
    layers: nx.DiGraph[str]
    groups: dict[str, Groups]  # by layer
    results: dict[str, Result]  # by output
    inputs: tuple[ops.Input, ...]

    @cached_property
    def step_graph(self) -> StepGraph:
        """The steps of the results, before any pass."""
        outputs = {name: concat_paths(name, result.groups) for name, result in self.results.items()}
        return StepGraph(self.inputs, outputs, self.spec.dtype, self.spec.tolerance)


def build_layer_graph(
    spec: Spec,
    shape: Shape | None,
    parameters: Parameters | None = None,
    tap: str | None = None,
    unpadded_shape: Shape | None = None,
) -> LayerGraph:
    """Apply each layer's rule, and check the limits. No filter or matrix of the image is computed.

    With `tap`, the only result is the input of that layer. With `unpadded_shape`, the images had
    that size, and arrive with Kymatio's padding around them.
    """
    layers = connect_layers(spec.layers)
    check_names(spec.outputs or (), layers, ("outputs",))
    output_names = spec.outputs or list(layers)[-1:]
    usage, periods = ResourceUsage(spec.dtype), PeriodConstraints(spec.oversampling)
    context = Context("", spec, parameters or Parameters(), usage, periods)

    extents = shape or (FreeLength.from_symbol(HEIGHT), FreeLength.from_symbol(WIDTH))
    inputs = [_make_input(IMAGE, spec.input.channels, extents)]
    image = Group(inputs[0], Grid(*map(Axis, extents)), INPUT)
    if spec.input.weight:
        if context.is_kymatio:
            raise SpecError("`convention: kymatio` has no `weight`", ("input", "weight"))
        if WEIGHT in (spec.outputs or ()):
            raise SpecError("an output cannot have the name of the input `weight`", ("outputs",))
        inputs.append(_make_input(WEIGHT, 1, extents))
        weights = PixelWeights.from_input(inputs[1], image.require_grid(), spec.boundary)
        image, context = weights.fill_image(image), replace(context, weights=weights)
    if unpadded_shape:
        image = mark_as_padded(image, unpadded_shape)
    check_memory("the input", image.element_count, spec.dtype, ("input",))
    groups = _apply_layers(layers, (image,), output_names, context)
    periods.check()
    element_count = sum(group.element_count for name in output_names for group in groups[name])
    check_memory("the outputs", element_count, spec.dtype, ("outputs",))

    results = _collect_results(spec, output_names, groups)
    if tap:
        sources = {name: groups[name] for name in get_layer(layers, tap).sources}
        context = replace(context, name=tap)
        tapped = gather_groups(sources, context)
        if isinstance(layer := get_layer(layers, tap).layer, Head) and layer.per == "position":
            tapped = tuple(remove_padding(group, context) for group in tapped)
        results = {FEATURES: Result(tapped)}
    return LayerGraph(spec, shape, context.parameters, layers, groups, results, tuple(inputs))


def get_default_output_name(spec: Spec) -> str:
    match get_task(spec):
        case "classification" if isinstance(spec.layers[-1], Classifier | Calibrate):
            return SCORES
        case "segmentation":
            return SCORES
        case "regression":
            return PREDICTIONS
        case "anomaly":
            return ANOMALY_SCORE
    return FEATURES


def _make_input(name: str, channel_count: int, extents: tuple[Length, Length]) -> ops.Input:
    axes = {CHANNEL: channel_count, **dict(zip(PLANE, extents, strict=True))}
    return ops.Input(INPUT, (), name, ValueType(axes))


def _apply_layers(
    layers: nx.DiGraph[str], image: Groups, output_names: Sequence[str], parent: Context
) -> dict[str, Groups]:
    groups, stored_layers = {INPUT: image}, find_stored_layers(layers, output_names)
    for name in nx.topological_sort(layers):
        if name == INPUT:
            continue
        _, layer, source_names, location = get_layer(layers, name)
        full_name = f"{parent.name}/{name}" if parent.name else name
        context = replace(parent, name=full_name, location=parent.location + location)
        sources = {source: groups[source] for source in source_names}
        try:
            if parent.name and is_fitted(layer):
                raise SpecError(f"a fitted layer goes after {parent.name!r}, not inside it")
            if parent.weights:
                check_keeps_weight_grid(layer, has_consumers=bool(layers[name]))
            if isinstance(layer, Dilations | DomainSizePool):
                groups[name] = _apply_to_copies(layer, gather_groups(sources, context), context)
            else:
                assert isinstance(layer, Primitive)
                groups[name] = apply_layer(layer, sources, context)
            _check_limits(groups[name], name in stored_layers, context)
        except SpecError as error:
            raise SpecError(str(error), location + error.location) from None
    return groups


def _check_limits(groups: Groups, is_stored: bool, context: Context) -> None:
    check_path_count(sum(group.channel_count * group.path_count for group in groups), len(groups))
    context.usage.add_groups(len(groups))
    if is_stored:
        element_count = sum(group.element_count for group in groups)
        check_memory(repr(context.name), element_count, context.spec.dtype)


def _apply_to_copies(layer: Dilations | DomainSizePool, groups: Groups, context: Context) -> Groups:
    layers = connect_layers(layer.layers)
    last = list(layers)[-1]
    copies = zip(
        make_copies(layer, groups, context), copy_contexts(layer, groups, context), strict=False
    )
    results = [_apply_layers(layers, copy, [last], parent)[last] for copy, parent in copies]
    return average_copies(layer, groups, results, context)


def _collect_results(
    spec: Spec, output_names: Sequence[str], groups: dict[str, Groups]
) -> dict[str, Result]:
    results = {}
    location = ("outputs",) if spec.outputs else ("layers", len(spec.layers) - 1)
    for name in output_names:
        grids = list(dict.fromkeys(group.grid for group in groups[name]))
        if not grids:
            raise SpecError(f"{name!r} has no paths: its order needs more scales", location)
        for grid in sorted(grids, key=lambda grid: grid.rows.stride if grid else 0):
            if len(grids) > 1:
                key = f"{name}/stride{grid.stride}" if grid else f"{name}/global"
            else:
                key = name if spec.outputs else get_default_output_name(spec)
            if key in results:
                raise SpecError(
                    f"{name!r} has different grids at one stride; `average` it", location
                )
            results[key] = Result(tuple(group for group in groups[name] if group.grid == grid))
    return results
