"""Runs a spec with several sets of fitted parameters, and computes what they share only once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import networkx as nx

from scatgraph.arrays import Array, Floats, Integers
from scatgraph.graph.layer_graph import get_default_output_name
from scatgraph.graph.parameters import Parameters
from scatgraph.graph.wiring import connect_layers
from scatgraph.learn.batches import run_batches
from scatgraph.learn.features import FeatureStore
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.spec.layers import BaseLayer
from scatgraph.spec.shorthand import resolve_layers


def compute_predictions(
    store: FeatureStore, parameter_sets: Sequence[Parameters], indices: Integers
) -> Iterator[tuple[int, list[dict[str, Floats]]]]:
    """Yield each of `indices`, in any order, with its example's outputs for each parameter set.

    The outputs keep a batch axis of length 1, for the functions of `runtime.predictions`.
    """
    spec = store.definition.spec
    last = list(resolve_layers(spec.layers))[-1].name
    if not spec.outputs and store.is_stored(last):
        name = get_default_output_name(spec)
        results = [store.compute_layer_output(last, indices, each) for each in parameter_sets]
        for row, index in enumerate(indices):
            yield index, [{name: result[row : row + 1]} for result in results]
        return
    definition, names = _replicate_fitted_layers(store, parameter_sets)
    images = store.examples.images.select(indices)
    for batch, (outputs,) in run_batches(
        [definition], images, store.threads, store.track_progress, max_batch_size=1
    ):
        yield indices[batch[0]], [{key: outputs[x] for key, x in each.items()} for each in names]


def _replicate_fitted_layers(
    store: FeatureStore, parameter_sets: Sequence[Parameters]
) -> tuple[ModelDefinition, list[dict[str, str]]]:
    """Return one model with a replica of the fitted layers for each set, and their outputs' names.

    The layers that read a fitted layer are replicated too.
    """
    spec, graph = store.definition.spec, connect_layers(store.definition.spec.layers)
    replicated = set(store.fitted_layers).union(
        *(nx.descendants(graph, name) for name in store.fitted_layers)
    )
    resolved_layers = list(resolve_layers(spec.layers))
    outputs = {name: name for name in spec.outputs or ()} or {
        get_default_output_name(spec): resolved_layers[-1].name
    }
    layers: dict[str, BaseLayer] = {}
    arrays: dict[str, Array] = {}
    output_names = []
    for index, parameters in enumerate(parameter_sets):
        names = {name: f"{index}:{name}" if name in replicated else name for name in graph}
        for name, layer, sources, _ in resolved_layers:
            fields = {"name": names[name], "from_": tuple(names[source] for source in sources)}
            layers[names[name]] = layer.model_copy(update=fields)
        for step in replace(store.definition, parameters=parameters).graph.step_graph.parameters:
            name, _, key = step.name.partition("/")
            if step.array is not None:
                arrays[f"{names[name]}/{key}"] = step.array
        output_names.append({key: names[name] for key, name in outputs.items()})
    all_outputs = dict.fromkeys(name for each in output_names for name in each.values())
    definition = store.definition.with_spec(layers=(*layers.values(),), outputs=(*all_outputs,))
    return replace(definition, parameters=replace(parameter_sets[0], arrays=arrays)), output_names
