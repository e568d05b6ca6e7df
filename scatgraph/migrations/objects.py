"""The callables that stored pickles name. Unpickling through them gives current objects."""

from collections.abc import Mapping

from scatgraph.api import network
from scatgraph.arrays import Array
from scatgraph.graph.layer_graph import Shape
from scatgraph.graph.parameters import Parameters
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.compiler import resolve_options
from scatgraph.runtime.manifest import parse_metadata
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.model_files import StoredModel, parse_onnx_model
from scatgraph.spec.document import Document


class Recipe:
    """Unpickling fills in these attributes."""

    document: Document
    parameters: Parameters
    target: str
    shape: Shape | None
    strategy: str | None
    device: str
    unpadded: Shape | None


class OnnxBackend:
    from_bytes = staticmethod(parse_onnx_model)


class NumpyBackend:
    @staticmethod
    def _rebuilt(metadata: Mapping[str, str], constants: Mapping[str, Array]) -> StoredModel:
        return StoredModel(parse_metadata(metadata, constants), None)


def _migrate_network(
    recipe: Recipe, stored: StoredModel | None, device: str, threads: int | None
) -> network.Network:
    definition = ModelDefinition(
        recipe.document, recipe.parameters, recipe.shape, None, recipe.unpadded
    )
    options = resolve_options(recipe.target, device, recipe.strategy)
    return network.Network(CompiledModel(definition, options, threads, stored))


def _migrate_differentiable(recipe: Recipe, _place: None, _split: None) -> network.Network:
    return _migrate_network(recipe, None, recipe.device, None)


Network, Differentiable = _migrate_network, _migrate_differentiable
