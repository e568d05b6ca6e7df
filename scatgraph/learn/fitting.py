"""Checks that a spec can be fitted on a set of examples, and fits it."""

import logging
from dataclasses import replace

import numpy as np

from scatgraph.errors import InputError, SpecError
from scatgraph.inputs.pixel_scale import infer_pixel_scale, is_gain_invariant
from scatgraph.learn.examples import Examples
from scatgraph.learn.features import FeatureStore
from scatgraph.learn.image_set import ImageSet
from scatgraph.learn.parameters import fit_parameters
from scatgraph.learn.progress import ProgressCallback, ignore_progress
from scatgraph.learn.threshold import select_threshold
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.spec import Linear, Ridge
from scatgraph.spec.learned import Classifier
from scatgraph.spec.tasks import get_task

_log = logging.getLogger("scatgraph")


def record_pixel_scale(definition: ModelDefinition, images: ImageSet) -> ModelDefinition:
    """Return `definition` with the pixel scale of `images`, unless it accepts any scale."""
    if is_gain_invariant(definition.spec):
        return definition
    scale = infer_pixel_scale([record.statistics for record in images.records], images.names)
    return replace(definition, parameters=replace(definition.parameters, pixel_scale=scale))


def fit_examples(
    definition: ModelDefinition,
    examples: Examples,
    threads: int | None,
    track_progress: ProgressCallback = ignore_progress,
) -> ModelDefinition:
    """Return `definition` with its layers fitted on all of `examples`."""
    store = create_feature_store(definition, examples, threads, track_progress)
    if definition.shape is None:
        definition = replace(definition.with_shape(examples.most_common_size), has_free_size=True)
    indices = np.arange(len(examples))
    parameters = fit_parameters(store, indices)
    if get_task(definition.spec) == "anomaly":
        parameters = replace(parameters, threshold=select_threshold(store, indices))
    return replace(definition, parameters=parameters)


def create_feature_store(
    definition: ModelDefinition,
    examples: Examples,
    threads: int | None,
    track_progress: ProgressCallback,
) -> FeatureStore:
    """Validate that `definition` can be fitted on `examples`, and return their feature store."""
    store = FeatureStore(definition, examples, threads, track_progress)
    with definition.document.locate_errors():
        if not store.fitted_layers:
            raise SpecError(
                "nothing to fit; end the spec with affine_pca, nearest, linear, ridge or"
                " mahalanobis",
                ("layers",),
            )
    _check_examples(store)
    return replace(store, definition=record_pixel_scale(definition, examples.training_images))


def _check_examples(store: FeatureStore) -> None:
    examples = store.examples
    if not len(examples):
        raise InputError("there are no images to fit on")
    if store.has_layer(Classifier):
        examples.require_two_classes()
    if store.has_layer(Ridge) and examples.targets is None:
        raise InputError("`ridge` needs a numeric target for each image")
    for layer in store.definition.spec.layers:
        if isinstance(layer, Linear) and (declared := layer.classes):
            names = sorted(map(str, examples.classes))
            if declared != len(names) if isinstance(declared, int) else sorted(declared) != names:
                raise InputError(
                    f"the spec's `classes` is {declared}, but the data has {', '.join(names)}"
                )
