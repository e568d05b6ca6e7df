"""Resolves each layer's name and sources, and expands `scattering` into primitive layers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from scatgraph.errors import Location
from scatgraph.spec.layers import (
    Average,
    BaseLayer,
    CovarianceFields,
    Orbit,
    Product,
    Scattering,
    Se2,
    Spatial,
)
from scatgraph.spec.statistics import Covariance

INPUT = "input"


class ResolvedLayer(NamedTuple):
    name: str
    layer: BaseLayer
    sources: tuple[str, ...]
    location: Location  # of the layer as the user wrote it


def resolve_layers(layers: Sequence[BaseLayer]) -> Iterator[ResolvedLayer]:
    """Yield each of `layers` with its name and its sources."""
    name_counts = Counter(layer.name or layer.op for layer in layers)
    previous = INPUT
    for index, layer in enumerate(layers):
        name = layer.name or (layer.op if name_counts[layer.op] == 1 else f"{layer.op}#{index}")
        yield ResolvedLayer(name, layer, layer.from_ or (previous,), ("layers", index))
        previous = name


def expand_layers(layers: Sequence[BaseLayer]) -> Iterator[ResolvedLayer]:
    """Yield the resolved layers, with each `scattering` replaced by its primitive layers."""
    for name, layer, sources, location in resolve_layers(layers):
        if isinstance(layer, Scattering):
            expanded = _expand_scattering(layer, name, sources)
            yield from (ResolvedLayer(*fields, location) for fields in expanded)
        else:
            yield ResolvedLayer(name, layer, sources, location)


def _expand_scattering(
    layer: Scattering, name: str, sources: tuple[str, ...]
) -> Iterator[tuple[str, BaseLayer, tuple[str, ...]]]:
    """Yield the name, the layer and the sources of each primitive layer of `layer`."""
    if layer.kind == "covariance":
        fields = layer.model_dump(include=set(CovarianceFields.model_fields))
        yield name, Covariance(**fields), sources
        return

    angular: dict[str, Any] = {"angular_scales": layer.angular_scales}
    joint_layers: dict[str, BaseLayer] = {"joint": Se2(**angular), "product": Product(**angular)}
    higher_order_layer = joint_layers.get(layer.kind, Spatial())
    sources_by_order = [sources]
    for order in range(1, layer.order + 1):
        moduli: BaseLayer = Spatial(**layer.get_bank_fields()) if order == 1 else higher_order_layer
        yield f"{name}.u{order}", moduli, sources_by_order[-1]
        sources_by_order.append((f"{name}.u{order}",))

    averaged_sources = tuple(
        source for order in sources_by_order[layer.min_order :] for source in order
    )
    average = Average(
        space=layer.average, angle=layer.kind == "joint", scales=layer.scales, wavelet=layer.wavelet
    )
    if layer.kind != "separable" or layer.order == 0:
        yield name, average, averaged_sources
        return

    orbits = [f"{name}.s"]
    yield orbits[0], average, averaged_sources
    for order in range(1, layer.angular_order + 1):
        yield f"{name}.o{order}", Orbit(**angular), (orbits[-1],)
        orbits.append(f"{name}.o{order}")
    yield name, Average(space="none", angle=True), tuple(orbits)
