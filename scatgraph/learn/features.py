"""Computes the input of each fitted layer for a set of images, and caches it across splits."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from types import UnionType

import networkx as nx
import numpy as np

from scatgraph.arrays import Floats, Integers
from scatgraph.errors import InputError
from scatgraph.graph.parameters import Parameters
from scatgraph.graph.wiring import connect_layers
from scatgraph.learn import positions
from scatgraph.learn.batches import run_batches
from scatgraph.learn.examples import Examples
from scatgraph.learn.progress import ProgressCallback, ignore_progress
from scatgraph.learn.single_layer import LayerRunner
from scatgraph.learn.training_set import (
    Features,
    TrainingSet,
    assign_contiguous_folds,
    assign_interleaved_folds,
)
from scatgraph.runtime.batching import count_usable_cores
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.outputs import check_feature_shape
from scatgraph.spec import Calibrate, Dilations, Flatten, Normalize, Ridge, Standardize
from scatgraph.spec.catalogue import is_fitted
from scatgraph.spec.layers import BaseLayer
from scatgraph.spec.learned import Classifier, Head


@dataclass
class FeatureStore:
    definition: ModelDefinition
    examples: Examples
    threads: int | None = None
    track_progress: ProgressCallback = ignore_progress

    def __post_init__(self) -> None:
        self._graph = connect_layers(self.definition.spec.layers)
        self._cache: dict[str, Features] = {}
        self._position_cache: dict[str, dict[int, positions.Positions]] = {}
        self.layer_runner = LayerRunner(self.definition, self.threads or count_usable_cores())

    def get_layer(self, name: str) -> BaseLayer | None:
        resolved = self._graph.nodes[name].get("resolved")
        return resolved.layer if resolved else None

    @property
    def fitted_layers(self) -> list[str]:
        return [
            name for name in nx.topological_sort(self._graph) if is_fitted(self.get_layer(name))
        ]

    def get_sources(self, name: str) -> list[str]:
        return list(self._graph.predecessors(name))

    def has_layer(self, kind: type[BaseLayer] | UnionType) -> bool:
        return any(isinstance(self.get_layer(name), kind) for name in self._graph)

    @property
    def target_names(self) -> tuple[str, ...]:
        """The name of each regression target; none unless the spec has a `ridge` layer."""
        if self.examples.targets is None or not self.has_layer(Ridge):
            return ()
        indices = range(self.examples.targets.shape[1])
        return self.examples.target_names or tuple(f"target{index}" for index in indices)

    @property
    def cached_bytes(self) -> int:
        return sum(features.copies.nbytes for features in self._cache.values())

    def is_stored(self, name: str) -> bool:
        """Return whether the layer `name` is a head that can run on stored features."""
        layer = self.get_layer(self._list_head_layers(name)[0])
        return isinstance(layer, Head) and layer.per == "image"

    def compute_layer_output(self, name: str, indices: Integers, parameters: Parameters) -> Floats:
        """Return the output of a head that `is_stored`, for the examples at `indices`."""
        names = self._list_head_layers(name)
        features = self.get_layer_input(names[0], indices, parameters).inference
        layers = {each: layer for each in names if (layer := self.get_layer(each))}
        return self.layer_runner.run_layers(layers, parameters, features)

    def get_training_set(self, name: str, indices: Integers, parameters: Parameters) -> TrainingSet:
        """Return the examples for fitting the layer `name`, from the images at `indices`."""
        layer, targets = self.get_layer(name), self.examples.targets
        if not isinstance(layer, Head) or layer.per == "image":
            features = self.get_layer_input(name, indices, parameters)
            labels = self.examples.labels[indices]
            targets = None if targets is None else targets[indices]
            return TrainingSet(features, labels, targets, assign_interleaved_folds(labels))
        samples = self._sample_positions(name, indices, parameters)
        vectors, labels = (np.concatenate(each) for each in zip(*samples, strict=True))
        missing = np.setdiff1d(range(len(self.examples.classes)), labels)
        if isinstance(layer, Classifier) and len(missing):
            raise InputError(
                f"no position of the training images has the class"
                f" {self.examples.classes[missing[0]]!r}; label a larger region of it"
            )
        if targets is not None:
            targets = targets[np.repeat(indices, [len(each.labels) for each in samples])]
        features = Features(vectors[None, :, None], vectors[:, None])
        data = TrainingSet(features, labels, targets, assign_contiguous_folds(labels))
        return data.select(positions.limit_positions(layer, labels))

    def get_layer_input(self, name: str, indices: Integers, parameters: Parameters) -> Features:
        """Return the input of the layer `name` for the examples at `indices`."""
        if not self._reads_fitted_layer(name):
            if name not in self._cache:
                self._cache[name] = self._compute_features(name, self.examples, parameters)
            return self._cache[name].apply(lambda features: features[indices])
        source, *other_sources = self._graph.predecessors(name)
        match self.get_layer(source):
            # These layers run on their cached input, so that no split repeats the scattering.
            case Flatten() | Standardize(per="feature") | Normalize(by="path_norm") as layer if (
                not other_sources
            ):
                features = self.get_layer_input(source, indices, parameters)
                return features.apply(
                    partial(self.layer_runner.run_layers, {source: layer}, parameters)
                )
        return self._compute_features(name, self.examples.select(indices), parameters)

    def _list_head_layers(self, name: str) -> list[str]:
        """Return `name`, after its classifier if it is a `calibrate` layer."""
        is_calibration = isinstance(self.get_layer(name), Calibrate)
        return [*self.get_sources(name), name] if is_calibration else [name]

    def _reads_fitted_layer(self, name: str) -> bool:
        return any(map(is_fitted, map(self.get_layer, nx.ancestors(self._graph, name))))

    def _sample_positions(
        self, name: str, indices: Integers, parameters: Parameters
    ) -> list[positions.Positions]:
        """Return the positions of each image. Only they are kept, and never its whole maps."""
        cache = {} if self._reads_fitted_layer(name) else self._position_cache.setdefault(name, {})
        definition = replace(self.definition, parameters=parameters, tap=name)
        missing = np.array([index for index in indices if index not in cache], int)
        images = self.examples.images.select(missing)
        build_graph = lru_cache(maxsize=1)(definition.build_graph)  # batches of a size are adjacent
        quota = positions.get_position_quota(len(self.examples.training_images))
        for batch, (outputs,) in run_batches(
            [definition], images, self.threads, self.track_progress
        ):
            shape = definition.spec.input.shape or images.records[batch[0]].shape[1:]
            (result,) = build_graph((shape[0], shape[1])).results.values()
            for index, maps in zip(missing[batch], *outputs.values(), strict=True):
                labels = positions.pool_labels(self.examples.read_mask(index), result.groups[0])
                cache[index] = positions.sample_positions(maps, labels, quota)
        return [cache[index] for index in indices]

    def _compute_features(self, name: str, examples: Examples, parameters: Parameters) -> Features:
        definition = replace(self.definition, parameters=parameters, tap=name)
        layers = definition.spec.layers
        upstream = map(self.get_layer, nx.ancestors(self._graph, name))
        separate_dilations = [
            x for x in upstream if isinstance(x, Dilations) and x.fit == "separate"
        ]
        if not separate_dilations:
            inference = self._run([definition], examples)
            return Features(inference, inference[0])

        def define_copy(index: int) -> ModelDefinition:
            replacements = {
                id(x): x.model_copy(update={"factors": (x.factors[index % len(x.factors)],)})
                for x in separate_dilations
            }
            return definition.with_spec(layers=tuple(replacements.get(id(x), x) for x in layers))

        definitions = [
            define_copy(index) for index in range(max(len(x.factors) for x in separate_dilations))
        ]
        if [
            self.get_layer(source) for source in self._graph.predecessors(name)
        ] == separate_dilations:
            copies = self._run(definitions, examples)
            return Features(copies, copies.mean(axis=0))
        features = self._run([*definitions, definition], examples)
        return Features(features[:-1], features[-1])

    def _run(self, definitions: list[ModelDefinition], examples: Examples) -> Floats:
        """Return the features of each definition, as (definition, image, channel, path, ...)."""
        sized_definition = definitions[0].with_shape(
            definitions[0].spec.input.shape or examples.most_common_size
        )
        (result,) = sized_definition.graph.results.values()
        shape = (len(definitions), len(examples), *result.shape)
        features = np.empty(shape, self.definition.spec.dtype)
        images = examples.images
        for indices, outputs in run_batches(definitions, images, self.threads, self.track_progress):
            arrays = [array for each in outputs for array in each.values()]
            check_feature_shape(arrays[0], features[0], images.records[indices[0]].name)
            features[:, indices] = arrays
        return features.reshape(*shape[:2], result.groups[0].channel_count, -1, *shape[3:])
